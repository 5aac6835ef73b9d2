#!/bin/busybox sh
# Applies a lease for udhcpc, which checks the values that it passes. METRIC ranks the interfaces.
# shellcheck shell=sh disable=SC2154
set -f
case $1 in
deconfig) /bin/busybox ip -4 address flush dev "$interface" ;;
bound | renew)
    [ -z "$mtu" ] || /bin/busybox ip link set dev "$interface" mtu "$mtu"
    /bin/busybox ip address add "$ip/${mask:-32}" dev "$interface" 2>/dev/null
    # shellcheck disable=SC2086
    set -- $staticroutes
    # Classless routes replace the router option.
    [ $# -gt 0 ] || [ -z "$router" ] || set -- default "${router%% *}"
    while [ $# -ge 2 ]; do
        /bin/busybox ip route replace "$1" via "$2" dev "$interface" metric "$METRIC"
        shift 2
    done
    for server in $dns; do
        /bin/busybox grep -qsx "nameserver $server" /etc/resolv.conf || echo "nameserver $server" >>/etc/resolv.conf
    done
    [ -z "$domain" ] || /bin/busybox grep -qs '^search' /etc/resolv.conf || echo "search $domain" >>/etc/resolv.conf
    ;;
esac
