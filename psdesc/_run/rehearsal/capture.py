"""What a launch handed to Paddle, as ordinary descriptors and a model."""

from dataclasses import replace
from typing import NamedTuple

from psdesc._core.schema.messages import Message, new_message
from psdesc._core.schema.parser import parse_text
from psdesc._core.schema.printer import to_text
from psdesc._generate.emit.folder import manifest_optimizer
from psdesc._guest.live import Snapshot
from psdesc._job.baseline import with_model
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._job.descriptors.manifest import Dataset, Manifest
from psdesc._job.descriptors.reader import bundle, parse_document
from psdesc._job.descriptors.secrets import without_passwords
from psdesc._model.model import Model
from psdesc._run.live.job import LiveJob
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
    job = LiveJob(Snapshot(*event["snapshot"]))
    model, dataset = job.model, _training_dataset(launch)
    feed = dataset and data_feed_of(dataset)
    feeds = {var.name for program in model.programs for var in program.feeds}
    if feed and feeds.issuperset(slots_of(feed)):
        model = model._replace(slots=tuple(dict.fromkeys(slots_of(feed))))
    descriptors = captured_descriptors(launch, job)
    if descriptors:
        prefixes = dataset["prefixes"] if dataset else ()
        manifest = Manifest(
            dialect=job.dialect,
            target=job.target,
            cluster=job.cluster,
            mode=job.mode,
            geo_step=job.settings()["runner"].get("geo_step", 0),
            optimizer=manifest_optimizer(model.programs[0].optimizer, job.mode),
            global_scope=job.mode == "geo" and len(model.programs) > 1 and _uses_global_scope(launch),
            files=tuple(sorted(document.file for document in descriptors.documents)),
            dataset=Dataset(
                feed.batch_size if feed else 0, *(key in prefixes for key in Dataset._fields[1:])
            ),
        )
        descriptors = with_model(replace(descriptors, manifest=manifest), model)
    return Capture(job, event["at"], model, descriptors, feed)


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
    documents = []
    for file, text in sorted({event["file"]: event["text"] for event in events}.items()):
        document = parse_document(text.encode(), file)
        if document.role == "trainer":  # the id is an address, and differs from run to run
            for config in document.message.downpour_param.program_config:
                config.program_id = "".join(filter(str.isdecimal, file)) or "0"
        printed = to_text(document.message, target=job.target).encode()
        documents.append(parse_document(without_passwords({file: printed})[file], file))
    documents.sort(key=lambda document: (len(document.file), document.file))
    return job.on_cluster(bundle(documents)) if documents else None
