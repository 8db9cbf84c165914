"""Every method by name. A method's module is imported only when it is asked for."""

from collections import ChainMap
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from evenhand.errors import InputError

MODELS = {
    "random": "evenhand.models.baselines.simple:Random",
    "popular": "evenhand.models.baselines.simple:Popular",
    "trending": "evenhand.models.baselines.trending:Trending",
    "als": "evenhand.models.factorization.als:ALS",
    "bpr": "evenhand.models.factorization.bpr:BPR",
    "rp3beta": "evenhand.models.neighbours.graph:RP3beta",
    "turbo-cf": "evenhand.models.neighbours.graph:TurboCF",
    "slim": "evenhand.models.neighbours.slim:SLIM",
    "blend": "evenhand.models.blend.method:Blend",
    "ncf": "evenhand.models.neural.ncf.method:NCF",
    "lightgcn": "evenhand.models.neural.lightgcn.method:LightGCN",
    "fair": "evenhand.models.neural.fair:FAiR",
    "cfc": "evenhand.models.neural.cfc.method:CFC",
    "fultr": "evenhand.models.neural.fultr.method:FULTR",
    "dpr-rsp": "evenhand.models.neural.dpr.method:DPRRSP",
    "dpr-reo": "evenhand.models.neural.dpr.method:DPRREO",
    "autodebias": "evenhand.models.neural.autodebias.method:AutoDebias",
    "macr": "evenhand.models.neural.macr.method:MACR",
    "content-knn": "evenhand.models.content.knn:ContentKNN",
    "deepmusic": "evenhand.models.neural.deepmusic.method:DeepMusic",
    "dropoutnet": "evenhand.models.neural.dropoutnet.method:DropoutNet",
    "heater": "evenhand.models.neural.heater.method:Heater",
}

REPAIRS = {
    "balance": "evenhand.repairs.balance:Balance",
    "head-penalty": "evenhand.repairs.rerankers.head_penalty:HeadPenalty",
    "noise": "evenhand.repairs.new_items.noise:Noise",
    "scale": "evenhand.repairs.new_items.scale:Scale",
    "gen": "evenhand.repairs.new_items.gen:Gen",
    "fairrec": "evenhand.repairs.rerankers.fairrec:FairRec",
    "dpp": "evenhand.repairs.rerankers.dpp:DPP",
    "uof": "evenhand.repairs.rerankers.uof:UOF",
    "cpfair": "evenhand.repairs.rerankers.cpfair:CPFair",
    "p-mmf": "evenhand.repairs.rerankers.p_mmf:PMMF",
    "elasticrank": "evenhand.repairs.rerankers.elasticrank:ElasticRank",
    "xquad": "evenhand.repairs.rerankers.xquad:XQuAD",
    "calibrated": "evenhand.repairs.rerankers.calibrated:Calibrated",
    "magnitude": "evenhand.repairs.rerankers.magnitude:Magnitude",
}

METHODS = ChainMap(REPAIRS, MODELS)
_FITTED_BY = METHODS.new_child({"import": "evenhand.models.imported:Imported"})


def resolve(address: str) -> Any:
    """The object at `module:name`."""
    module, name = address.split(":")
    return getattr(import_module(module), name)


def method_class(name: str, among: Mapping[str, str] = _FITTED_BY) -> Any:
    """The class of the method of that name."""
    if name.lower() not in among:
        raise InputError(f"There is no method {name!r} here. Choose from: {', '.join(among)}.")
    return resolve(among[name.lower()])
