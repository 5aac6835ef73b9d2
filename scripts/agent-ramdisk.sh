# shellcheck shell=sh
# Sourced by build-agent-image, after debian-packages.sh: what the agent's ramdisk holds.

hardware_modules() {
    for kind in acpi/nfit ata block/mtip32xx block/virtio_blk char/ipmi cxl message/fusion misc/cardreader mmc \
        net/ethernet net/phy net/virtio_net nvdimm nvme/host pci/controller scsi usb/host usb/storage virtio; do
        find "${kernel:?}" -path "*/kernel/drivers/$kind*" -name '*.ko*'
    done | sed 's|.*/||; s|\.ko.*||'
}

# fill_ramdisk DIRECTORY AGENT
fill_ramdisk() {
    # shellcheck disable=SC2046,SC2086
    copy_modules "$1" efivarfs sd_mod ${AGENT_MODULES:-$(hardware_modules)}
    copy_busybox "$1"
    install -m 755 "$2" "$1/init"
    authorities=etc/ssl/certs/ca-certificates.crt
    if [ -n "${AGENT_CA_FILE:-}" ] || [ -e "/$authorities" ]; then
        install -D -m 644 "${AGENT_CA_FILE:-/$authorities}" "$1/$authorities"
    fi
}
