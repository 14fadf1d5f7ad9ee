"""Taking a model or vocabulary that was made elsewhere into an output."""

from ctxdask.core.fitted import Step
from ctxdask.execution.runner import GraphStage
from ctxdask.pipeline.models import StoredModel, identity_of, model_attributes
from ctxdask.store.group import BlockManifest, Group
from ctxdask.store.models import write_model
from ctxdask.store.root import Store


def copy_stage(source: StoredModel, store: Store) -> GraphStage:
    key = Store(source.group.store).manifest_of(source.group).key

    def graph(target: Group) -> list[Step]:
        return [Step("copy", lambda: write_model(target, key, source.load(), source.about))]

    def is_the_same(manifest: BlockManifest) -> bool:
        return identity_of(manifest) == source.identity

    return GraphStage(store, source.group.name, key, graph, attributes=model_attributes, holds=is_the_same)
