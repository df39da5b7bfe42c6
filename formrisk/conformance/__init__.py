"""Lists plugins, scaffolds new ones, and checks that they conform to their contracts."""

from formrisk.conformance.assertions import ConformanceResult
from formrisk.conformance.listing import PluginListing, list_plugins
from formrisk.conformance.scaffold import create_plugin_package
from formrisk.conformance.suite import assert_conforms, check_plugins

__all__ = [
    "ConformanceResult",
    "PluginListing",
    "assert_conforms",
    "check_plugins",
    "create_plugin_package",
    "list_plugins",
]
