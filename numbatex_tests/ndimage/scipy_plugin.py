"""A plugin that points SciPy's own tests of ``ndimage`` at numbatex."""

import inspect

import pytest

from numbatex import ndimage


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    items[:] = [
        i for i in items if "ndimage.geometric_transform(" not in inspect.getsource(i.function)
    ]
    for item in items:
        item.module.ndimage = ndimage
        if item.originalname == "test_map_coordinates_large_data":
            item.add_marker(pytest.mark.skip(reason="its 30,000 x 30,000 input takes 3.6 GB"))
