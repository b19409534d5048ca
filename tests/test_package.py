"""The top-level names, most of which are imported on first use."""

from fresh_process import run_script


def test_building_a_model_imports_nothing_that_fits_shows_or_saves():
    run_script(
        "import sys, catenary as ct",
        "ct.mlp(2, 3, 1) >> ct.formula(lambda x, a: a * x)",
        "folders = {x.split('.')[1] for x in sys.modules if x.startswith('catenary.')}",
        "assert folders == {'errors', 'tensors', 'graph', 'engines', 'models'}, folders",
    )


def test_every_public_name_is_listed_before_its_first_use_and_can_be_imported():
    run_script(
        "import catenary as ct",
        "assert set(ct.__all__) <= set(dir(ct)) and not hasattr(ct, 'fits')",
        "from catenary import *",
        "assert all(globals()[name] is vars(ct)[name] for name in ct.__all__)",
        "assert fit.__name__ == 'fit' and shapes.__name__ == 'catenary.shapes'",
    )
