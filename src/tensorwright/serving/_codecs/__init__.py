"""The protocols' messages, as both the server and the client read and write them."""
