#!/bin/sh
# Usage: make-iso.sh ARCHITECTURE KERNEL RAMDISK ISO
#        make-iso.sh ARCHITECTURE
#
# Makes an ISO that boots under UEFI, and on x86_64 under BIOS too, with the area for a node's kernel
# parameters. It starts through Debian's shim and signed GRUB if they are installed. The same input and
# tools give the same bytes, so that a BMC may read its ranges from different conductors.
# The conductor has this script built in, and scripts/build-agent-image runs it too.
#
# The second form only looks for the tools, and prints "signed" or "unsigned".
set -eu

grub=${GRUB_MODULES:-/usr/lib/grub}
case $1 in
x86_64) platform=x86_64-efi suffix=x64 has_bios=yes packages='grub-pc-bin, grub-efi-amd64-bin' ;;
aarch64) platform=arm64-efi suffix=aa64 has_bios='' packages=grub-efi-arm64-bin:arm64 ;;
esac
shim=$(dirname "$grub")/shim/shim$suffix.efi.signed
signed_grub=$grub/$platform-signed/gcd$suffix.efi.signed
chain=unsigned
[ ! -e "$shim" ] || [ ! -e "$signed_grub" ] || chain=signed

lacks() {
    echo "$1 is missing. Install grub-common, $packages, mtools and xorriso" >&2
    exit 1
}
for tool in grub-mkimage mformat mmd mcopy xorriso; do
    command -v $tool >/dev/null || lacks $tool
done
[ -z "$has_bios" ] || [ -e "$grub/i386-pc/kernel.img" ] || lacks "$grub/i386-pc"
[ $chain = signed ] || [ -e "$grub/$platform/kernel.img" ] || lacks "$grub/$platform"
if [ $# = 1 ]; then
    echo $chain
    exit
fi

export SOURCE_DATE_EPOCH=1700000000 TZ=UTC
kernel=$(realpath "$2") ramdisk=$(realpath "$3") iso=$4
work=$(mktemp -d "$iso.XXXXXX")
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

# Firmware may start GRUB from the EFI image, which is not where the files are. A tenant's disk may have them
# too, and GRUB looks at disks first unless it is told otherwise.
echo "search.file /boot/grub/ironlease.cfg root \$root cd0 cd1 cd2 cd3" >"$work/early.cfg"
make_grub() {
    modules=$1 format=$2 output=$3
    shift 3
    grub-mkimage -d "$grub/$modules" -O "$format" -o "$output" -p /boot/grub -c "$work/early.cfg" \
        boot configfile iso9660 linux normal search_fs_file "$@"
}

efi=$boot/efi.img
loader=::EFI/BOOT/BOOT$(echo "$suffix" | tr '[:lower:]' '[:upper:]').EFI
if [ $chain = signed ]; then
    mformat -C -T 16384 -h 16 -s 32 -N 1eaf1eaf -i "$efi" ::
    mmd -i "$efi" ::EFI ::EFI/BOOT ::boot ::boot/grub
    mcopy -i "$efi" "$shim" "$loader"
    mcopy -i "$efi" "$signed_grub" "::EFI/BOOT/grub$suffix.efi"
    # A signed GRUB has its own early script, which reads this file on the device that it was started from.
    echo 'source /boot/grub/grub.cfg' | cat "$work/early.cfg" - >"$work/grub.cfg"
    mcopy -i "$efi" "$work/grub.cfg" ::boot/grub/
else
    # Some distributions compress their arm64 kernel with gzip.
    make_grub "$platform" "$platform" "$work/grub.efi" efi_gop gzio
    mformat -C -f 1440 -N 1eaf1eaf -i "$efi" ::
    mmd -i "$efi" ::EFI ::EFI/BOOT
    mcopy -i "$efi" "$work/grub.efi" "$loader"
fi

set --
if [ -n "$has_bios" ]; then
    make_grub i386-pc i386-pc-eltorito "$boot/bios.img" biosdisk
    set -- -b boot/bios.img -no-emul-boot -boot-load-size 4 -boot-info-table -eltorito-alt-boot
fi
xorriso -report_about SORRY -as mkisofs -o "$iso" -V IRONLEASE -r \
    --set_all_file_dates "@$SOURCE_DATE_EPOCH" "$@" -e boot/efi.img -no-emul-boot \
    -graft-points "$work/iso" "boot/kernel=$kernel" "boot/ramdisk=$ramdisk"
