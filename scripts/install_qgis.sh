#!/bin/sh
# Installs what is missing of QGIS and of a virtual screen for it, with apt. ROADSEG_QGIS_PYTHON names another QGIS.
set -eu

missing=""
command -v Xvfb >/dev/null || missing="xvfb"
if [ -z "${ROADSEG_QGIS_PYTHON:-}" ]; then
    command -v qgis >/dev/null && /usr/bin/python3 -c 'import qgis' 2>/dev/null || missing="$missing qgis python3-qgis"
    command -v ogr2ogr >/dev/null || missing="$missing gdal-bin"
fi
[ -z "$missing" ] && exit 0

if ! command -v apt-get >/dev/null; then
    echo "The tests need: $missing. For a QGIS from elsewhere, set ROADSEG_QGIS_PYTHON to its Python." >&2
    exit 1
fi
as_root=""
[ "$(id -u)" -eq 0 ] || as_root="sudo"
$as_root apt-get update -qq
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing fonts-dejavu-core
