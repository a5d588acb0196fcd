"""No module of psdesc imports itself by way of others, not even inside a function or for type checkers."""

import graphlib

import grimp


def test_there_is_no_import_circle():
    graph = grimp.build_graph("psdesc", exclude_type_checking_imports=False, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "psdesc._run.smoke" in imports["psdesc"], "Imports for type checkers must count."
    # The error that this raises lists the modules of a circle.
    graphlib.TopologicalSorter(imports).prepare()
