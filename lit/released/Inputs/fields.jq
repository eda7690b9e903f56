# Prints each field of a JSON document with its type, as in `.targets[].arch: string`.
def step: if type == "number" then "[]" else "." + . end;

[paths as $path | ($path | map(step) | add) + ": " + (getpath($path) | type)] | unique[]
