# shellcheck shell=sh
# Sourced. Sets root, and CONDUCTOR_PROGRAM to a debug build of ironlease unless it is set.
root=$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd)

if [ -z "${CONDUCTOR_PROGRAM:-}" ]; then
    # With the tests, whose features then apply, so that nothing is compiled a second time.
    (cd "$root" && cargo build --locked --workspace --bins --tests)
    CONDUCTOR_PROGRAM=${CARGO_TARGET_DIR:-$root/target}/debug/ironlease
fi
