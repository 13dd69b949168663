from . import fields as fields, layouts as layouts, ops as ops, testing as testing
from ._clip.opener import open_video as open_video
from ._clip.components import sampler as sampler, transform as transform
from ._clip.plan import ClipPlan as ClipPlan
from ._clip.audio import read_audio as read_audio
from ._contracts import DecodeError as DecodeError, MetadataError as MetadataError
from ._contracts import OptionError as OptionError, PluginError as PluginError
from ._contracts import Preset as Preset
from ._contracts import VideoInfo as VideoInfo, View as View, hookimpl as hookimpl
from ._contracts import ZooError as ZooError, ZooWarning as ZooWarning
from ._dataset.dataset import Dataset as Dataset
from ._dataset.mix import mix as mix
from ._rows.recipe import OptionOf as OptionOf, Recipe as Recipe, Row as Row
from ._load import load as load
from ._loader.chat.collator import ChatCollator as ChatCollator
from ._loader.collate import collate as collate
from ._loader.loader import Loader as Loader, loader as loader
from ._stored.cached.run import annotate as annotate, cache as cache
from ._stored.curated.curate import curate as curate
from ._stored.exported.export import export as export
from ._stored.prepared.prepare import prepare as prepare
from ._tools.check import check as check
from ._tools.preview import preview as preview
from ._tools.read_views import read_views as read_views
from ._tools.to_ray import to_ray as to_ray
from .layouts._table import read_labels as read_labels
