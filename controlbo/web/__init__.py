"""The control room: a web page and an HTTP API, as one more user of `Campaign`."""
