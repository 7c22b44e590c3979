# Sourced by the `pack` of C, C++ and Go, as `packing.sh LANGUAGE BUILD DIST`. They fill $package and call `archive`.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
version=$(sed -n 's/^version = "\(.*\)"/\1/p' "$root/Cargo.toml")
name=frit-$1-$version-$(uname -s | tr '[:upper:]' '[:lower:]')-$(uname -m)
dist=$3

# `static` stays empty unless BUILD has that library, and the system libraries that it needs are known.
static=
case $(uname -s) in
    Linux) shared=$2/libfrit_c.so && if [[ -f $2/libfrit_c.a ]]; then static=$2/libfrit_c.a; fi ;;
    Darwin) shared=$2/libfrit_c.dylib ;;
    *) echo "pack: only Linux and macOS are supported" >&2 && exit 1 ;;
esac

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
package=$stage/$name
mkdir -p "$package" "$dist"
cp -r "$root"/LICENSE-* "$root/bindings/$1"/{README.md,examples} "$package"

# Adds the C headers, the libraries, and the files by which pkg-config and CMake find them.
add_c() {
    local file
    cp -r "$root/bindings/c/include" "$package"
    mkdir -p "$package"/lib/{pkgconfig,cmake/frit}
    cp "$shared" ${static:+"$static"} "$package/lib"
    for file in pkgconfig/frit.pc ${static:+pkgconfig/frit-static.pc} cmake/frit/frit-config{,-version}.cmake; do
        sed "s/@VERSION@/$version/; s/@SHARED@/${shared##*/}/" "$root/bindings/c/package/$file" >"$package/lib/$file"
    done
}

archive() {
    tar -cf - -C "$stage" "$name" | gzip --fast >"$dist/$name.tar.gz"
}
