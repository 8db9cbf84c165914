"""Every method by name. A method's module is imported only when it is asked for."""

from importlib import import_module
from typing import Any

from evenhand.errors import InputError

MODELS = {
    "random": "evenhand.models.simple:Random",
    "popular": "evenhand.models.simple:Popular",
    "trending": "evenhand.models.trending:Trending",
    "als": "evenhand.models.als:ALS",
    "bpr": "evenhand.models.bpr:BPR",
    "ncf": "evenhand.models.ncf:NCF",
    "lightgcn": "evenhand.models.lightgcn:LightGCN",
    "fair": "evenhand.models.fair:FAiR",
    "cfc": "evenhand.models.cfc:CFC",
    "fultr": "evenhand.models.fultr:FULTR",
    "dpr-rsp": "evenhand.models.dpr:DPRRSP",
    "dpr-reo": "evenhand.models.dpr:DPRREO",
    "autodebias": "evenhand.models.autodebias:AutoDebias",
    "macr": "evenhand.models.macr:MACR",
    "content-knn": "evenhand.models.content_knn:ContentKNN",
    "deepmusic": "evenhand.models.deepmusic:DeepMusic",
    "dropoutnet": "evenhand.models.dropoutnet:DropoutNet",
    "heater": "evenhand.models.heater:Heater",
}

REPAIRS = {
    "balance": "evenhand.repairs.balance:Balance",
    "head-penalty": "evenhand.repairs.head_penalty:HeadPenalty",
    "noise": "evenhand.repairs.noise:Noise",
    "scale": "evenhand.repairs.scale:Scale",
    "gen": "evenhand.repairs.gen:Gen",
    "fairrec": "evenhand.repairs.fairrec:FairRec",
    "dpp": "evenhand.repairs.dpp:DPP",
    "uof": "evenhand.repairs.uof:UOF",
    "cpfair": "evenhand.repairs.cpfair:CPFair",
    "p-mmf": "evenhand.repairs.p_mmf:PMMF",
    "elasticrank": "evenhand.repairs.elasticrank:ElasticRank",
    "xquad": "evenhand.repairs.xquad:XQuAD",
    "calibrated": "evenhand.repairs.calibrated:Calibrated",
    "magnitude": "evenhand.repairs.magnitude:Magnitude",
}

METHODS = MODELS | REPAIRS
_FITTED_BY = METHODS | {"import": "evenhand.models.imported:Imported"}


def resolve(address: str) -> Any:
    """The object at `module:name`."""
    module, name = address.split(":")
    return getattr(import_module(module), name)


def method_class(name: str, among: dict[str, str] = _FITTED_BY) -> Any:
    """The class of the method of that name."""
    if name.lower() not in among:
        raise InputError(f"There is no method {name!r} here. Choose from: {', '.join(among)}.")
    return resolve(among[name.lower()])
