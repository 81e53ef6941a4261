#!/bin/sh
# Gives each library an environment of its own, and runs every workload on all of them in turn.
set -eu
cd "$(dirname "$0")"
{ echo "remit .."; grep -v '^#' peers.txt; } | while read -r name packages; do
    "$UV" venv --quiet --allow-existing --python "$PYTHON" ".venvs/$name"
    echo "$packages" | xargs "$UV" pip install --quiet --compile-bytecode --python ".venvs/$name" \
        --reinstall-package remit
done
exec "$PYTHON" run.py remit floor agno strands openai_agents langgraph pydantic_ai --venvs .venvs "$@"
