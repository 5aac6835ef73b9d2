# shellcheck shell=sh
# Sourced by the with-* scripts, which fetch a program into target/tools without root.
#
# A script sets PROGRAM, SOURCES and ADVICE and defines is_usable. Each source is a function that works in
# the current directory and leaves the program there under its name.

root=$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd)
tools=$root/target/tools

conda_forge_package() {
    conda=$(command -v micromamba || command -v mamba || command -v conda) || return 1
    "$conda" create -y -q -p "$PWD/env" --override-channels -c conda-forge "$1" && cp "env/bin/$PROGRAM" "$PROGRAM"
}

fetch() (
    mkdir -p "$tools/bin"
    work=$(mktemp -d "$tools/fetch.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    trap 'exit 130' HUP INT TERM
    echo "Fetching $PROGRAM into $tools/bin" >&2
    for source in $SOURCES; do
        mkdir "$work/$source"
        if (cd "$work/$source" && "$source" && is_usable) </dev/null >>"$work/log" 2>&1; then
            # A rename is atomic, so a second run at the same time never sees half a file.
            mv -f "$work/$source/$PROGRAM" "$tools/bin/$PROGRAM"
            exit 0
        fi
    done
    cat "$work/log" >&2
    echo "$ADVICE" >&2
    exit 1
)

# Takes the path that the user has set for the program, which may be empty, and then the command.
run_with_program() {
    configured=$1
    shift
    if [ $# -eq 0 ]; then
        echo "usage: $0 COMMAND [ARGUMENT...]" >&2
        exit 2
    fi
    if [ -z "$configured" ] && ! command -v "$PROGRAM" >/dev/null; then
        [ -x "$tools/bin/$PROGRAM" ] || fetch
        PATH=$tools/bin:$PATH
        export PATH
    fi
    exec "$@"
}
