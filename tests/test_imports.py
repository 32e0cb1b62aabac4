from graphlib import CycleError, TopologicalSorter

import grimp
import pytest


def test_the_package_has_no_import_cycle():
    """Imports inside functions, and those made only for type checking, count too."""
    graph = grimp.build_graph("unpooled", exclude_type_checking_imports=False, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail("These modules import one another: " + " -> ".join(reversed(error.args[1])))
