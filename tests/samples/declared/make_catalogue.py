"""Write formats.sas7bcat with ReadStat's own writer, which pyreadstat holds but does not offer."""

import ctypes
import gzip
from pathlib import Path

from pyreadstat import _readstat_writer

DOUBLE = 5
library, parts = ctypes.CDLL(_readstat_writer.__file__), []
library.readstat_writer_init.restype = library.readstat_add_label_set.restype = ctypes.c_void_p


@ctypes.CFUNCTYPE(ctypes.c_ssize_t, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p)
def collect(data, length, _):
    parts.append(ctypes.string_at(data, length))
    return length


writer = ctypes.c_void_p(library.readstat_writer_init())
library.readstat_set_data_writer(writer, collect)
labels = ctypes.c_void_p(library.readstat_add_label_set(writer, DOUBLE, b"WARD."))
for code, label in ((1, b"west"), (2, b"east")):
    library.readstat_label_double_value(labels, ctypes.c_double(code), label)
library.readstat_begin_writing_sas7bcat(writer, None)
library.readstat_end_writing(writer)
Path(__file__).with_name("formats.sas7bcat.gz").write_bytes(gzip.compress(b"".join(parts)))
