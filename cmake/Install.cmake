# What `cmake --install`, CPack and the wheel hold. Every path in them is relative, so an installed
# copy can be moved: the tool finds the library, and the library the tuner's worker, beside itself.

set_target_properties(heddle-cli PROPERTIES
  EXPORT_NAME tool INSTALL_RPATH $ORIGIN/../lib BUILD_WITH_INSTALL_RPATH ON)
add_dependencies(Heddle heddle-worker)
add_executable(Heddle::tool ALIAS heddle-cli)

install(TARGETS Heddle heddle-cli EXPORT HeddleTargets
  LIBRARY DESTINATION lib RUNTIME DESTINATION bin INCLUDES DESTINATION include)
install(TARGETS heddle-worker DESTINATION bin)
install(DIRECTORY api/include/ runtime/include/ DESTINATION include)
install(DIRECTORY api/python/heddle DESTINATION lib/python3/dist-packages
  PATTERN __pycache__ EXCLUDE)
install(DIRECTORY docs library samples DESTINATION share/heddle OPTIONAL)
install(PROGRAMS tuner/tune-sweep.sbatch DESTINATION share/heddle/tuner)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(HeddleConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT HeddleTargets NAMESPACE Heddle:: DESTINATION lib/cmake/Heddle)
install(FILES packaging/HeddleConfig.cmake cmake/HeddleAddKernel.cmake
  ${PROJECT_BINARY_DIR}/HeddleConfigVersion.cmake DESTINATION lib/cmake/Heddle)
configure_file(packaging/heddle.pc.in heddle.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/heddle.pc DESTINATION lib/pkgconfig)

# A wheel cannot hold links, so it has the library once, under the name that programs ask for.
set(wheel COMPONENT Wheel EXCLUDE_FROM_ALL)
install(PROGRAMS $<TARGET_FILE:Heddle> DESTINATION lib RENAME $<TARGET_SONAME_FILE_NAME:Heddle>
  ${wheel})
install(TARGETS heddle-cli heddle-worker DESTINATION bin ${wheel})
install(FILES packaging/__main__.py DESTINATION . ${wheel})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB TGZ)
  set(CPACK_PACKAGE_NAME heddle)
  set(CPACK_PACKAGE_CONTACT "The Heddle project")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION devel)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS python3)
  include(CPack)
endif()
