/* The reference plugin. docs/plugins.md walks through it.
 *
 *     cc -shared -fPIC -I crates/frit-plugin/include examples/plugin/{reference,bigram,olmo}.c -o reference.so
 */
#include "frit_plugin.h"

extern const frit_provider bigram_provider, olmo_provider;

const frit_plugin_table *frit_plugin(uint32_t frit_version) {
    (void)frit_version;
    static const frit_provider *const providers[] = {&bigram_provider, &olmo_provider, NULL};
    static const frit_plugin_table table = {FRIT_PLUGIN_VERSION, providers};
    return &table;
}
