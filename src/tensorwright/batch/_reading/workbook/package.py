"""The archive of parts in which .xlsx and .xlsb files are stored."""

import posixpath
from typing import NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree
from zipfile import ZipFile


class Relationship(NamedTuple):
    kind: str
    part: str


class Package:
    """Parts are found by their relationships, and their names may be in any case."""

    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        self._names = {name.replace("\\", "/").lower(): name for name in archive.namelist()}
        roots = self._relationships("") if "_rels/.rels" in self._names else {}
        books = (part for kind, part in roots.values() if kind == "officeDocument")
        self.book = next(books, "xl/workbook.xml")
        self._related = self._relationships(self.book)

    def read(self, part: str) -> bytes:
        return self._archive.read(
            self._names.get(part.lower()) or self._names[unquote(part).lower()]
        )

    def related(self, identifier: str) -> bytes:
        """The workbook's part with this identifier, such as a sheet."""
        return self.read(self._related[identifier].part)

    def of_kind(self, kind: str) -> bytes:
        """The workbook's `styles` or `sharedStrings`, or nothing."""
        parts = (x.part for x in self._related.values() if x.kind == kind)
        return next((self.read(part) for part in parts if part.lower() in self._names), b"")

    def _relationships(self, part: str) -> dict[str, Relationship]:
        folder, name = posixpath.split(part)
        listed = ElementTree.fromstring(self.read(posixpath.join(folder, "_rels", f"{name}.rels")))
        return {
            item.attrib["Id"]: Relationship(
                posixpath.basename(item.get("Type", "")),
                posixpath.normpath(posixpath.join(folder, item.get("Target", ""))).lstrip("/"),
            )
            for item in listed
        }
