"""What the protocols' codecs share: JSON `documents`, protobuf `messages` and named `tensors`.

Long replies are written by `streaming`.

The server and the client both read with these, so that a malformed message gives a `DecodeError`:

>>> from tensorwright.serving._codecs.documents import member, read_document
>>> member(read_document(b'{"id": 7}'), "id", str)
Traceback (most recent call last):
tensorwright.DecodeError: Expected 'id' to be a string, got 7.
"""
