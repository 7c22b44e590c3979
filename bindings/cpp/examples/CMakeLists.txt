cmake_minimum_required(VERSION 3.16)
project(frit_examples CXX)
set(CMAKE_CXX_STANDARD 20)
find_package(frit REQUIRED)

foreach(example graph train bake chat)
    add_executable(${example} ${example}.cpp)
    target_link_libraries(${example} PRIVATE frit::frit)
endforeach()
