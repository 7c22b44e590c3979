# Defines frit::frit, the shared library, and frit::static if the package has that.
if(TARGET frit::frit)
    return()
endif()
get_filename_component(_frit_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

add_library(frit::frit SHARED IMPORTED)
set_target_properties(frit::frit PROPERTIES
    IMPORTED_LOCATION "${_frit_prefix}/lib/@SHARED@"
    INTERFACE_INCLUDE_DIRECTORIES "${_frit_prefix}/include")

if(EXISTS "${_frit_prefix}/lib/libfrit_c.a")
    add_library(frit::static STATIC IMPORTED)
    set_target_properties(frit::static PROPERTIES
        IMPORTED_LOCATION "${_frit_prefix}/lib/libfrit_c.a"
        INTERFACE_INCLUDE_DIRECTORIES "${_frit_prefix}/include"
        INTERFACE_LINK_LIBRARIES "m;dl;rt;util;pthread"
        INTERFACE_LINK_OPTIONS "LINKER:--gc-sections")
endif()
unset(_frit_prefix)
