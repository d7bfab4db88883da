from docs.generate import PAGES, REFERENCE, page

for name in PAGES:
    (REFERENCE / name).write_text(page(name))
