"""Adding many samples' shares into an array, which is the transpose of sampling it.

``deposits`` has the ways in which one share is added. ``tiles`` first sums a block's shares in
shared memory, in the ``boxes`` of texels that the block touches. The modules named ``group_*`` take
several channels at once. ``routes`` chooses among those ways, and ``grid_passes`` puts their
shaders in order, for any library's ``grid_sample``. Those named ``run_*`` are its loops on the CPU.
"""
