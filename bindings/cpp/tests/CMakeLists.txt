cmake_minimum_required(VERSION 3.16)
project(frit_tests CXX)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
# Otherwise the warnings would pass over frit's headers.
set(CMAKE_NO_SYSTEM_FROM_IMPORTED ON)
add_compile_options(-Wall -Wextra -Werror -pedantic)
find_package(frit 0.1 REQUIRED)
find_package(Threads REQUIRED)

add_executable(tests tests.cpp)
target_link_libraries(tests PRIVATE $<IF:$<TARGET_EXISTS:frit::static>,frit::static,frit::frit> Threads::Threads)
target_compile_options(tests PRIVATE -fsanitize=address)
target_link_options(tests PRIVATE -fsanitize=address)

add_subdirectory(../examples examples)
