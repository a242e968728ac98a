/* What the fuzz targets share. */
#pragma once

#include <stdlib.h>
#include <string.h>

/* A property that no input may break. */
#define REQUIRE(condition) ((condition) ? (void)0 : abort())
