"""From what people write to the bash that a job runs."""

from psij_ext.inputs import values
from psij_ext.inputs.files import decode
from psij_ext.inputs.specs import script_file, spec
from psij_ext.inputs.specs.overlay import changed
from psij_ext.inputs.specs.secrets import is_secret
from psij_ext.inputs.specs.spec import expand_array, literal, read_specs
from psij_ext.wrapper import bash, inheritance, jobscript
from psij_ext.wrapper.script_place import require_neighbours
