"""What a launch handed to Paddle, as ordinary descriptors and a model."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from psdesc._core.schema.messages import Message, new_message
from psdesc._core.schema.parser import parse_text
from psdesc._core.schema.printer import to_text
from psdesc._generate.emit.folder import manifest_optimizer
from psdesc._guest.live import Snapshot
from psdesc._guest.script.remote import HADOOP_HOME
from psdesc._job.baseline import with_model
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._job.descriptors.manifest import Dataset, Manifest
from psdesc._job.descriptors.reader import bundle, parse_document
from psdesc._job.descriptors.secrets import printed_without_logins
from psdesc._model.model import Model
from psdesc._run.live.job import HADOOP_VARIABLE, LiveJob
from psdesc._run.rehearsal.launch import Event, Launch


class Capture(NamedTuple):
    job: LiveJob
    at: object
    """Of the script's `minimize`."""
    model: Model
    descriptors: Descriptors | None
    """None if Paddle did not get so far as to build any."""
    data_feed: Message | None


def data_feed_of(dataset: Event) -> Message:
    return parse_text(dataset["text"], new_message("data_feed"), file="<dataset>")[0]


def slots_of(data_feed: Message) -> tuple[str, ...]:
    return tuple(slot.name for slot in data_feed.multi_slot_desc.slots)


def capture(launch: Launch) -> Capture | None:
    """None without a job. Raises `InputError` for a strategy or a program that cannot be read."""
    made = (launch.first("job", role) for role in (launch.trainers[0], launch.servers[0]))
    event = next(filter(None, made), None)
    if event is None:
        return None
    job, dataset = LiveJob(Snapshot(*event["snapshot"])), _training_dataset(launch)
    feed = dataset and data_feed_of(dataset)
    model = _with_slots(job.model, slots_of(feed) if feed else ())
    descriptors = captured_descriptors(launch, job)
    if descriptors:
        prefixes = dataset["prefixes"] if dataset else ()
        seen = Manifest(
            dialect=job.dialect,
            global_scope=job.mode == "geo" and len(model.programs) > 1 and _uses_global_scope(launch),
            dataset=Dataset(
                feed.batch_size if feed else 0, *(key in prefixes for key in Dataset._fields[1:])
            ),
        )
        descriptors = _whole_job(descriptors, seen, job, model)
    return Capture(job, event["at"], model, descriptors, feed)


def of_another_cluster(captured: Capture, job: LiveJob, launch: Launch) -> Capture:
    """With the tables and the model of `job`, which `launch` built. Only training shows the rest."""
    assert captured.descriptors
    assert captured.descriptors.manifest
    texts = dict(job.snapshot.texts)
    for document in captured.descriptors.trainer_descs:
        desc = copy.deepcopy(document.message)
        if desc.mpi_size == captured.job.cluster.trainers:
            desc.mpi_size = job.cluster.trainers
        texts[document.file] = to_text(desc, target=job.target)
    model = _with_slots(job.model, captured.model.slots)
    descriptors = _whole_job(_read(texts, job, launch), captured.descriptors.manifest, job, model)
    return captured._replace(job=job, model=model, descriptors=descriptors)


def _with_slots(model: Model, slots: Sequence[str]) -> Model:
    feeds = {var.name for program in model.programs for var in program.feeds}
    return model._replace(slots=tuple(dict.fromkeys(slots))) if feeds.issuperset(slots) else model


def _whole_job(descriptors: Descriptors, seen: Manifest, job: LiveJob, model: Model) -> Descriptors:
    """`seen` holds what the script showed after `minimize`."""
    manifest = seen._replace(
        target=job.target,
        cluster=job.cluster,
        mode=job.mode,
        geo_step=job.settings()["runner"].get("geo_step", 0),
        optimizer=manifest_optimizer(model.programs[0].optimizer, job.mode),
        files=tuple(sorted(document.file for document in descriptors.documents)),
    )
    return with_model(replace(descriptors, manifest=manifest), model)


def _uses_global_scope(launch: Launch) -> bool:
    calls = launch.all("call", name="init_worker")
    return bool(calls) and all(call["global_scope"] for call in calls)


def _training_dataset(launch: Launch) -> Event | None:
    """That of the first pass that trained or, if none got to its end, the first of all."""
    trained = launch.first("pass")
    return (trained and launch.first("dataset", output_prefix=trained["output_prefix"])) or launch.first(
        "dataset"
    )


def captured_descriptors(launch: Launch, job: LiveJob) -> Descriptors | None:
    """Those that were used win over those that a role had only prepared."""
    events = sorted(launch.all("descriptor"), key=lambda event: not event.get("unused"))
    return _read({event["file"]: event["text"] for event in events}, job, launch) if events else None


def _read(texts: Mapping[str, str], job: LiveJob, launch: Launch) -> Descriptors:
    """Without logins, and without what differs from one rehearsal to the next."""
    documents = []
    for file in sorted(texts, key=lambda file: (len(file), file)):
        text = texts[file].replace(str(launch.folder / HADOOP_HOME), HADOOP_VARIABLE)
        document = parse_document(text.encode(), file)
        if document.role == "trainer":  # the id is an address
            for config in document.message.downpour_param.program_config:
                config.program_id = "".join(filter(str.isdecimal, file)) or "0"
        printed = printed_without_logins(to_text(document.message, target=job.target))
        documents.append(parse_document(printed.encode(), file))
    return job.on_cluster(bundle(documents))
