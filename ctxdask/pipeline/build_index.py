"""The stages of `ctxdask index`: every layer that the default jobs read, and then the catalog."""

from dataclasses import replace

from ctxdask.core.fitted import Step
from ctxdask.execution.runner import GraphStage, Runner
from ctxdask.execution.sandbox import Sandbox
from ctxdask.features import BACKBONES, DEFAULT_NETWORK, pretrained_vocabulary
from ctxdask.pipeline.background import background_stage
from ctxdask.pipeline.catalog import write_catalog
from ctxdask.pipeline.extract.spec import ExtractionSpec
from ctxdask.pipeline.extract.stage import decode_images
from ctxdask.pipeline.ingest import ingest
from ctxdask.pipeline.metrics import Metrics
from ctxdask.pipeline.models import StoredModel, model_attributes
from ctxdask.pipeline.plan import Plan
from ctxdask.pipeline.stored_index import BACKGROUND, ENCODER
from ctxdask.pipeline.train import search_layers
from ctxdask.pipeline.vocabulary import has_weights_of
from ctxdask.rescoring.settings import RescoreSettings
from ctxdask.store.group import Group, fingerprint
from ctxdask.store.models import write_model
from ctxdask.store.root import Store


def _encoder_stage(store: Store, network: str | None, cells: int | None) -> GraphStage:
    """An index that grows keeps its network and grid, unless others are asked for."""
    earlier = store.attributes(ENCODER).get("info", {})
    name = network or earlier.get("network", DEFAULT_NETWORK)
    grid = cells or earlier.get("cells", BACKBONES[ENCODER].cells)
    key = fingerprint(name, grid)

    def graph(target: Group) -> list[Step]:
        return [Step("encoder", lambda: write_model(target, key, pretrained_vocabulary(name, grid), {}))]

    return GraphStage(
        store, ENCODER, key, graph, attributes=model_attributes, holds=lambda old: has_weights_of(name, old)
    )


def build_index(runner: Runner, plan: Plan) -> Metrics:
    store = plan.output.store("index")
    runner.create(store)
    encoder = StoredModel.of(
        *runner.run_local(_encoder_stage(store, plan.network, plan.search_settings.cells))
    )
    dataset = ingest(runner, replace(plan, model=store), "index")  # its grid decides the size of a block
    extraction = ExtractionSpec.of(
        [*RescoreSettings().layers, *search_layers(plan.search_settings)], [encoder], None
    )
    decode_images(runner, dataset, extraction, Sandbox(runner.run_id, plan.image_timeout), None)
    runner.run_graphs(BACKGROUND, [background_stage(runner, dataset, encoder)])
    write_catalog(runner, dataset, extraction.versions)
    failed = sum(len(block.errors) for block in dataset.blocks.values())
    return Metrics(images={"index": dataset.n_images}, failed={"index": failed}, tables=[])
