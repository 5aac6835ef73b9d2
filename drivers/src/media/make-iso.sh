#!/bin/sh
# Usage: make-iso.sh KERNEL RAMDISK ISO
#
# Makes an ISO that boots under BIOS and UEFI, with the area for a node's kernel parameters. The same
# input and tools give the same bytes, so that a BMC may read its ranges from different conductors.
# The conductor has this script built in, and scripts/build-agent-image runs it too.
set -eu

grub=${GRUB_MODULES:-/usr/lib/grub}
lacks() {
    echo "$1 is missing. Install grub-common, grub-pc-bin, grub-efi-amd64-bin, mtools and xorriso" >&2
    exit 1
}
for tool in grub-mkimage mformat mmd mcopy xorriso; do
    command -v $tool >/dev/null || lacks $tool
done
for platform in i386-pc x86_64-efi; do
    [ -e "$grub/$platform/kernel.img" ] || lacks "$grub/$platform"
done

export SOURCE_DATE_EPOCH=1700000000 TZ=UTC
work=$(mktemp -d "$3.XXXXXX")
trap 'rm -rf "$work"' EXIT
boot=$work/iso/boot
mkdir -p "$boot/grub"

cat >"$boot/grub/grub.cfg" <<'END'
function start {
    linux /boot/kernel "$@"
    initrd /boot/ramdisk
    boot
}
source /boot/grub/ironlease.cfg
END
printf '%-2047s\n' '# ironlease kernel parameters, format 1
start' >"$boot/grub/ironlease.cfg"

# Firmware may start GRUB from the EFI image, which is not where the files are.
echo 'search.file /boot/grub/ironlease.cfg root' >"$work/early.cfg"
make_grub() {
    platform=$1 format=$2 output=$3
    shift 3
    grub-mkimage -d "$grub/$platform" -O "$format" -o "$output" -p /boot/grub -c "$work/early.cfg" \
        boot configfile iso9660 linux normal search_fs_file "$@"
}
make_grub i386-pc i386-pc-eltorito "$boot/bios.img" biosdisk
make_grub x86_64-efi x86_64-efi "$work/BOOTX64.EFI" efi_gop
mformat -C -f 1440 -N 1eaf1eaf -i "$boot/efi.img" ::
mmd -i "$boot/efi.img" ::EFI ::EFI/BOOT
mcopy -i "$boot/efi.img" "$work/BOOTX64.EFI" ::EFI/BOOT/

xorriso -report_about SORRY -as mkisofs -o "$3" -V IRONLEASE -r \
    --set_all_file_dates "@$SOURCE_DATE_EPOCH" \
    -b boot/bios.img -no-emul-boot -boot-load-size 4 -boot-info-table \
    -eltorito-alt-boot -e boot/efi.img -no-emul-boot \
    -graft-points "$work/iso" "boot/kernel=$(realpath "$1")" "boot/ramdisk=$(realpath "$2")"
