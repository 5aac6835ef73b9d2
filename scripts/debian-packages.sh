# shellcheck shell=sh
# Sourced by scripts that take programs and files from Debian's packages. The packages are unpacked
# under target/tools, and nothing is installed, so no root is needed. The script sets `root` first.

debian=${root:?}/target/tools/debian

fail() {
    echo "$*" >&2
    exit 1
}

# Sets `image_architecture`, by Debian's name, and `image_debian`, where its packages are kept. An image is for this
# machine unless AGENT_ARCH says otherwise.
case ${AGENT_ARCH:-$(uname -m)} in
x86_64 | amd64) image_architecture=amd64 image_machine=x86_64 ;;
aarch64 | arm64) image_architecture=arm64 image_machine=aarch64 ;;
*) fail "No image can be made for ${AGENT_ARCH:-$(uname -m)}. Set AGENT_ARCH to x86_64 or aarch64." ;;
esac
image_debian=$debian
[ "$image_machine" = "$(uname -m)" ] || image_debian=$debian/$image_architecture

# Private lists and settings: the system's need root, and its hooks change system directories.
private_apt() {
    program=$1
    shift
    "$program" -q -c "$debian/apt/apt.conf" -o "Dir::State::Lists=$debian/apt/lists" \
        -o "Dir::Cache=$debian/apt/cache" -o Acquire::Languages=none -o Debug::NoLocking=1 "$@"
}

update_lists() {
    [ -z "${lists_are_fresh:-}" ] || return 0
    command -v apt-get >/dev/null || fail "This needs apt and dpkg. Run it on Debian, or in a Debian container."
    mkdir -p "$debian/apt/lists/partial" "$debian/apt/cache/archives/partial"
    printf '#clear APT::Update::%s;\n' Pre-Invoke Post-Invoke Post-Invoke-Success >"$debian/apt/apt.conf"
    [ -z "${foreign:-}" ] ||
        printf '#clear APT::Architectures;\nAPT::Architecture "%s";\nDir::State::status "/dev/null";\n' "$foreign" \
            >>"$debian/apt/apt.conf"
    # One unreachable repository fails the update, though the packages may be in another.
    private_apt apt-get update >&2 || true
    lists_are_fresh=yes
}

# for_image COMMAND...: runs it with an apt that takes the image's architecture for this machine's.
for_image() {
    if [ "$image_debian" = "$debian" ]; then
        update_lists
        "$@"
    else
        own_debian=$debian own_lists_are_fresh=${lists_are_fresh:-}
        debian=$image_debian foreign=$image_architecture lists_are_fresh=${foreign_lists_are_fresh:-}
        update_lists
        "$@"
        debian=$own_debian foreign='' lists_are_fresh=$own_lists_are_fresh foreign_lists_are_fresh=yes
    fi
}

# unpack DIRECTORY PACKAGE...
unpack() {
    into=$1
    shift
    downloads=$(mktemp -d "$debian/downloads.XXXXXX")
    (cd "$downloads" && private_apt apt-get download "$@" >&2) || fail "apt could not download: $*"
    mkdir -p "$into"
    for deb in "$downloads"/*.deb; do
        dpkg -x "$deb" "$into"
    done
    rm -rf "$downloads"
}

# Makes the packages usable, with those of their dependencies that this machine lacks. Their files are
# then under $debian/root, and their programs on PATH.
use_packages() {
    stamp=$debian/root/.has-$(echo "$*" | cksum | cut -d' ' -f1)
    if [ ! -e "$stamp" ]; then
        update_lists
        lacking=$(private_apt apt-get install --simulate --no-install-recommends "$@" | awk '$1 == "Inst" { print $2 }')
        # An installed version that no repository has, such as a backport, cannot be fetched. It is used where it is.
        wanted=$(for package; do ! private_apt apt-get download --print-uris "$package" >/dev/null 2>&1 || echo "$package"; done)
        # shellcheck disable=SC2046,SC2086
        unpack "$debian/root" $(printf '%s\n' $wanted $lacking | sort -u)
        # A link to an absolute path would look for its target on this machine.
        find "$debian/root" -type l -lname '/*' ! -lname "$debian/*" | while read -r link; do
            target=$debian/root$(readlink "$link")
            [ ! -e "$target" ] || ln -srfn "$target" "$link"
        done
        touch "$stamp"
    fi
    PATH=$debian/root/usr/bin:$debian/root/usr/sbin:$debian/root/bin:$debian/root/sbin:$PATH:/usr/sbin:/sbin
    LD_LIBRARY_PATH=$debian/root/usr/lib/$(uname -m)-linux-gnu:$debian/root/lib/$(uname -m)-linux-gnu
    export PATH LD_LIBRARY_PATH
}

# Unpacks packages for the machines that will boot the image, without their dependencies, and sets `files` to the
# directory.
use_image_packages() {
    files=$image_debian/image
    for package; do
        [ ! -e "$files/.has-$package" ] || continue
        for_image unpack "$files" "$package"
        touch "$files/.has-$package"
    done
}

# Unpacks the kernel that linux-image-amd64 or linux-image-arm64 stands for, once, and sets `kernel` to the directory.
use_kernel() {
    kernel=$image_debian/kernel
    [ -d "$kernel" ] || for_image unpack_kernel "linux-image-$image_architecture"
}

unpack_kernel() {
    package=$(private_apt apt-cache depends "$1" | awk '$1 == "Depends:" { print $2; exit }')
    [ -n "$package" ] || fail "apt does not know $1. Add Debian's main archive to its sources."
    rm -rf "$kernel.partial"
    unpack "$kernel.partial" "$package"
    mv "$kernel.partial" "$kernel"
}

# copy_modules DIRECTORY NAME...: those modules of the kernel, with all that they depend on. Needs kmod.
copy_modules() {
    into=$1
    shift
    base=$(dirname "$(dirname "$(find "$kernel" -type d -path '*/lib/modules' -prune)")")
    version=$(ls "$base/lib/modules")
    [ -e "$base/lib/modules/$version/modules.dep" ] || depmod -b "$base" "$version"
    files=$(modprobe -C /dev/null -d "$base" -S "$version" --show-depends -a "$@")
    (
        cd "$base" || exit
        echo "$files" | sed -n "s|^insmod $base/*\([^ ]*\).*|\1|p" | sort -u | xargs cp --parents -t "$into"
        cp --parents -t "$into" "lib/modules/$version/modules.builtin"* "lib/modules/$version/modules.order"
    )
    # The ramdisk is compressed as a whole, and its programs need no decompressor.
    find "$into/lib/modules" -name '*.ko.xz' -exec xz -d {} +
    depmod -b "$into" "$version"
}

# pack_ramdisk DIRECTORY FILE. Needs cpio and zstd.
pack_ramdisk() {
    (cd "$1" && find . | sort | cpio --quiet -o -H newc -R 0:0) >"$2.cpio"
    zstd -q -f --rm -9 "$2.cpio" -o "$2"
}

# copy_busybox DIRECTORY
copy_busybox() {
    (use_image_packages busybox-static)
    install -D "$(find "$image_debian/image" -type f -path '*/bin/busybox')" "$1/bin/busybox"
}
