"""Protobuf message classes from .proto text."""

import importlib.resources
import tempfile
from pathlib import Path

from google.protobuf import descriptor_pb2, message_factory
from grpc_tools import protoc


def compiled(**files):
    """The top-level message classes by full name. Each argument is the text of NAME.proto."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, f"{name}.proto").write_text(f'syntax = "proto3"; {text}')
        includes = [f"-I{folder}", f"-I{importlib.resources.files('grpc_tools') / '_proto'}"]
        output = ["--include_imports", f"--descriptor_set_out={folder}/set"]
        assert protoc.main(["protoc", *includes, *output, *(f"{n}.proto" for n in files)]) == 0
        found = descriptor_pb2.FileDescriptorSet.FromString(Path(folder, "set").read_bytes())
    return message_factory.GetMessages(found.file)
