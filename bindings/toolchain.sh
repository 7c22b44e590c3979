# Sourced by `check` and `release`, from the repository's root.

languages=(c cpp python node go java csharp ruby julia)
cache="${XDG_CACHE_HOME:-$HOME/.cache}/frit-ci"

# Puts a language's tools on the path. Those that few machines have come from conda-forge, once.
use_toolchain() {
    local -A packages=([go]=go [java]=openjdk=25 [csharp]=dotnet-sdk=10 [ruby]=ruby [julia]=julia)
    export PATH="$cache/venv/bin:$cache/wheel/bin:$PATH"
    if [[ $1 == python && ! -d $cache/venv && ! -x $cache/wheel/bin/wheel ]]; then
        python3 -m venv "$cache/wheel"
        "$cache/wheel/bin/pip" install --quiet $(grep -E '^(wheel|pyproject-metadata)==' oracles/requirements.txt)
    fi
    [[ -v packages[$1] ]] || return 0
    if [[ ! -d "$cache/$1/conda-meta" ]]; then
        micromamba create --quiet --yes --prefix "$cache/$1" --channel conda-forge ${packages[$1]}
    fi
    export PATH="$cache/$1/bin:$cache/$1/lib/dotnet:$PATH"
}
