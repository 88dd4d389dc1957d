# find_package(Concord) gives Concord::concord (shared) and Concord::concord_static. For requests to
# be preemptible, also configure with CC=concord-cc and CXX=concord-c++.
if(NOT TARGET Concord::concord)
    get_filename_component(_concord_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
    add_library(Concord::concord SHARED IMPORTED)
    add_library(Concord::concord_static STATIC IMPORTED)
    set_target_properties(Concord::concord PROPERTIES
        IMPORTED_LOCATION "${_concord_prefix}/lib/libconcord.so.0"
        INTERFACE_INCLUDE_DIRECTORIES "${_concord_prefix}/include")
    set_target_properties(Concord::concord_static PROPERTIES
        IMPORTED_LOCATION "${_concord_prefix}/lib/libconcord.a"
        INTERFACE_INCLUDE_DIRECTORIES "${_concord_prefix}/include"
        INTERFACE_LINK_LIBRARIES "m;dl;pthread")
    unset(_concord_prefix)
endif()
