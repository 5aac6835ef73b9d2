#!/bin/busybox sh
# Applies a lease for udhcpc, and notes name servers for dhcpcd, which sets its addresses and routes itself.
# Both check the values that they pass. METRIC ranks the interfaces.
# shellcheck shell=sh disable=SC2154
set -f
# The interface may have static addresses too, which must stay.
leased=/run/leased.$interface
case ${1:-} in
deconfig)
    [ ! -e "$leased" ] || /bin/busybox ip address del "$(/bin/busybox cat "$leased")" dev "$interface"
    /bin/busybox rm -f "$leased"
    ;;
bound | renew)
    [ -z "$mtu" ] || /bin/busybox ip link set dev "$interface" mtu "$mtu"
    /bin/busybox ip address add "$ip/${mask:-32}" dev "$interface" 2>/dev/null && echo "$ip/${mask:-32}" >"$leased"
    # shellcheck disable=SC2086
    set -- $staticroutes
    # Classless routes replace the router option.
    [ $# -gt 0 ] || [ -z "$router" ] || set -- default "${router%% *}"
    while [ $# -ge 2 ]; do
        /bin/busybox ip route replace "$1" via "$2" dev "$interface" metric "$METRIC"
        shift 2
    done
    ;;
esac
for server in $dns $new_dhcp6_name_servers $nd1_rdnss1_servers; do
    /bin/busybox grep -qsx "nameserver $server" /etc/resolv.conf || echo "nameserver $server" >>/etc/resolv.conf
done
domain=${domain:-${new_dhcp6_domain_search:-$nd1_dnssl1_search}}
[ -z "$domain" ] || /bin/busybox grep -qs '^search' /etc/resolv.conf || echo "search $domain" >>/etc/resolv.conf
