"""The HTTP API. A route that is no coroutine runs in a thread of its own, so a fit holds up no other request."""
