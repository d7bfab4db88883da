"""The methods that choose the next shot. Each is imported only when it is built."""
