# shellcheck shell=sh
# Sourced by build-agent-image, after debian-packages.sh: what the agent's ramdisk holds.

# Bonds and VLANs, and what a rescue needs to mount a disk.
common_modules='efivarfs sd_mod bonding 8021q ext4 xfs btrfs vfat nls_ascii nls_cp437'
# Netronome's and Cavium's are left out, since they are large and their cards are rare. Not every release of
# Debian has all of these.
usual_firmware='firmware-bnx2 firmware-bnx2x firmware-intel-misc firmware-linux-free firmware-misc-nonfree
    firmware-myricom firmware-netxen firmware-qlogic firmware-realtek'

hardware_modules() {
    for kind in acpi/nfit ata block/mtip32xx block/virtio_blk char/ipmi cxl edac message/fusion misc/cardreader mmc \
        net/ethernet net/phy net/virtio_net nvdimm nvme/host pci/controller scsi usb/host usb/storage virtio; do
        find "${kernel:?}" -path "*/kernel/drivers/$kind*" -name '*.ko*'
    done | sed 's|.*/||; s|\.ko.*||'
}

# unpack_firmware DIRECTORY PACKAGE...
# Most machines' sources leave out the component non-free-firmware, so it gets an apt of its own.
unpack_firmware() (
    pool=$1
    shift
    debian=${debian:?}/firmware
    # shellcheck disable=SC2034
    lists_are_fresh=''
    mkdir -p "$debian/sources"
    release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    # shellcheck disable=SC2016
    apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE)' |
        awk -v release="$release" '$2 ~ "^(" release "|stable|testing|unstable)" { print "deb", $0, "main non-free-firmware" }' |
        sort -u >"$debian/sources/debian.list"
    printf 'Dir::Etc::SourceList "/dev/null";\nDir::Etc::SourceParts "%s";\n' "$debian/sources" >"$debian/sources.conf"
    export APT_CONFIG="$debian/sources.conf"
    update_lists
    private_apt apt-get download --print-uris firmware-bnx2 >/dev/null 2>&1 ||
        fail "This machine's Debian mirror does not serve the component non-free-firmware. Use one that does, or set" \
            "AGENT_FIRMWARE='' for an image in which cards that need firmware do not work."
    if [ -z "${AGENT_FIRMWARE:-}" ]; then
        # shellcheck disable=SC2046
        set -- $(for package; do ! private_apt apt-get download --print-uris "$package" >/dev/null 2>&1 || echo "$package"; done)
    fi
    rm -rf "$pool.partial"
    unpack "$pool.partial" "$@"
    mv "$pool.partial" "$pool"
)

# copy_firmware DIRECTORY: the files that its modules name, and their licences. Needs kmod.
copy_firmware() {
    packages=${AGENT_FIRMWARE-$usual_firmware}
    names=$(find "$1/lib/modules" -name '*.ko' -exec modinfo -F firmware {} + | sort -u)
    [ -n "$packages" ] && [ -n "$names" ] || return 0
    pool=$debian/firmware/$(echo "$packages" | cksum | cut -d' ' -f1)
    # shellcheck disable=SC2086
    [ -d "$pool" ] || unpack_firmware "$pool" $packages
    for name in $names; do
        for file in "$pool/lib/firmware/$name" "$pool/usr/lib/firmware/$name"; do
            [ ! -f "$file" ] || install -D -m 644 "$file" "$1/lib/firmware/$name"
        done
    done
    (cd "$pool" && cp --parents usr/share/doc/*/copyright "$1")
}

# copy_libraries DIRECTORY FILE: all that the file is linked with. ldd would not do for another architecture.
copy_libraries() {
    for library in $(readelf -d "$2" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p'); do
        [ ! -e "$1/lib/$library" ] || continue
        found=$(find "${files:?}" -path "*-linux-gnu/$library" | head -n 1)
        install -m 755 "${found:?no package has $library, which $2 needs}" "$1/lib/$library"
        copy_libraries "$1" "$1/lib/$library"
    done
}

# copy_programs DIRECTORY: dhcpcd for DHCPv6, which busybox lacks, and dropbear for a rescue.
copy_programs() {
    command -v readelf >/dev/null || fail "This needs readelf. Install binutils."
    use_image_packages dhcpcd-base dropbear-bin
    if [ ! -e "$files/.has-libraries" ]; then
        update_lists
        # shellcheck disable=SC2046
        use_image_packages $(private_apt apt-cache depends --recurse --important dhcpcd-base dropbear-bin | grep -E '^z?lib')
        touch "$files/.has-libraries"
    fi
    for file in usr/bin/dropbearkey usr/sbin/dhcpcd usr/sbin/dropbear; do
        install -D "$files/$file" "$1/$file"
        copy_libraries "$1" "$1/$file"
    done
    loader=$(readelf -l "$1/usr/sbin/dropbear" | sed -n 's/.*interpreter: \(.*\)\]/\1/p')
    [ -e "$1$loader" ] || install -D "$1/lib/${loader##*/}" "$1$loader"
}

# fill_ramdisk DIRECTORY AGENT
fill_ramdisk() {
    # shellcheck disable=SC2046,SC2086
    copy_modules "$1" $common_modules ${AGENT_MODULES:-$(hardware_modules)}
    copy_firmware "$1"
    copy_busybox "$1"
    copy_programs "$1"
    install -m 755 "$2" "$1/init"
    authorities=etc/ssl/certs/ca-certificates.crt
    if [ -n "${AGENT_CA_FILE:-}" ] || [ -e "/$authorities" ]; then
        install -D -m 644 "${AGENT_CA_FILE:-/$authorities}" "$1/$authorities"
    fi
}

# pack_agent_ramdisk DIRECTORY FILE
# It begins with an archive that is not compressed, of one empty file. By that name a conductor knows the agent.
pack_agent_ramdisk() {
    pack_ramdisk "$1" "$2.rest"
    touch "$1/ironlease-agent"
    (cd "$1" && echo ironlease-agent | cpio --quiet -o -H newc -R 0:0) | cat - "$2.rest" >"$2"
    rm "$2.rest"
}
