"""From what a caller gives to the supervisor's assignment, with its files stored first."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from hubspoke_bus.errors import ConfigError
from hubspoke_bus.messages import Assignment, FileName, Input, Report
from hubspoke_bus.store import Store, check_size, shelf
from hubspoke_bus.subjects import Address

Attachment = str | Path | tuple[str, bytes]  # a path, or a name and its content

MAX_INSTRUCTION_CHARS = 2_000_000
MAX_FILES = 200


def new_assignment(text: str, context: Mapping[str, Any], labels: Mapping[str, str], watch: bool) -> Assignment:
    if not text.strip():
        raise ConfigError("The task is empty. Say what the team should do.")
    if len(text) > MAX_INSTRUCTION_CHARS:
        raise ConfigError(
            f"The task has {len(text):,} characters, and the limit is {MAX_INSTRUCTION_CHARS:,}. Attach it as a file."
        )
    assignment = Assignment(text, context=dict(context), labels=dict(labels), watched=watch)
    try:
        return (
            msgspec.json.decode(msgspec.json.encode(assignment), type=Assignment)
            if context or labels or not text.isascii()
            else assignment
        )
    except (TypeError, ValueError) as error:
        raise ConfigError(
            f"The task, its context and its labels must be valid text and JSON values: {error}."
        ) from None


def check_task(text: str, files: Sequence[Attachment], context: Mapping[str, Any], labels: Mapping[str, str]) -> None:
    """Before anything is started."""
    new_assignment(text, context, labels, watch=False)
    _check_files(files)


def _check_files(files: Sequence[Attachment]) -> None:
    if len(files) > MAX_FILES:
        raise ConfigError(f"A task takes at most {MAX_FILES} files. Put them in a worker's `data` instead.")
    for file in files:
        if not isinstance(file, tuple):
            if not Path(file).is_file():
                raise ConfigError(f"Cannot attach {file}: it is not a file. Check the path.")
            check_size(str(file), Path(file).stat().st_size)


async def attach(store: Store, address: Address, files: Sequence[Attachment]) -> list[Input]:
    _check_files(files)
    inputs: dict[str, Input] = {}
    for file in files:
        try:
            name, data = file if isinstance(file, tuple) else (Path(file).name, Path(file).read_bytes())
            msgspec.convert(name.encode().decode(), FileName)
        except msgspec.ValidationError:
            raise ConfigError(f"Cannot attach a file named {name!r}. Use a plain name, such as sales.csv.") from None
        except (OSError, ValueError) as error:
            raise ConfigError(f"Cannot attach {file[0] if isinstance(file, tuple) else file}: {error}.") from None
        if name in inputs and inputs[name].files[0].sha256 != hashlib.sha256(data).hexdigest():
            raise ConfigError(f"Two attached files are named {name}. Rename one.")
        inputs[name] = Input(name, files=[await store.write_file(shelf(address, "assign"), name, data)])
    return list(inputs.values())


async def carry_over(
    store: Store, address: Address, earlier: Address, asked: Assignment, answered: Report
) -> list[Input]:
    """For a follow-up: the earlier question, answer, reports and files, each as an input."""
    inputs = [Input(_earlier(given.id) if given.text else given.id, given.text, given.files) for given in asked.inputs]
    for file in (file for given in inputs for file in given.files):
        await store.copy(file, shelf(earlier, "assign"), shelf(address, "assign"))
    for file in answered.files:
        await store.copy(file, shelf(earlier, "report"), shelf(address, "assign"))
    inputs += [
        Input(_earlier("question"), asked.instruction),
        Input(_earlier("answer"), answered.output, answered.files),
    ]
    kept = {file.sha256 for file in answered.files}
    for report in answered.reports:
        if report.status == "done":
            files = [file for file in report.files if file.sha256 in kept]
            verified = [cited for cited in report.citations if cited not in report.unverified]
            inputs.append(Input(_earlier(report.id), report.output, files, verified))
    return inputs


def _earlier(name: str) -> str:
    """`answer`, then `earlier-answer`, `earlier2-answer`, and so on."""
    if found := re.match(r"earlier(\d*)-", name):
        return f"earlier{int(found[1] or 1) + 1}-{name[found.end() :]}"
    return f"earlier-{name}"
