# The body of the stand-in for `go` or `cargo`. The lines that are put before it define
# coordinatord_folder and run_tests, and make the real program the first argument.

# Leave PATH, since a version manager's stand-in may search it and come back here.
PATH=:$PATH:
while :; do
    case $PATH in
        *":$coordinatord_folder:"*)
            PATH=${PATH%%":$coordinatord_folder:"*}:${PATH#*":$coordinatord_folder:"} ;;
        *) break ;;
    esac
done
PATH=${PATH#:}
PATH=${PATH%:}

is_test_command() {
    shift
    while [ $# -gt 0 ]; do
        case $1 in
            test | t) return 0 ;;
            -C | -Z | --config | --color) [ $# -gt 1 ] && shift ;;
            -* | +*) ;;
            *) return 1 ;;
        esac
        shift
    done
    return 1
}

if [ -n "${COORDINATORD_WATCH-}" ] && is_test_command "$@"; then
    # Runners that the tests start are neither reported nor narrowed.
    unset COORDINATORD_WATCH
    true 2>/dev/null >"$coordinatord_folder/started"
    run_tests "$@"
fi
exec "$@"
