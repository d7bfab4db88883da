"""The tables, their migrations, and the transactions that write them."""
