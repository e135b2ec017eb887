# Debian's short names, in lower case, that are neither SPDX's nor of the GNU families.
apache-2: Apache-2.0
artistic: Artistic-1.0-Perl
bsd-3-clauses: BSD-3-Clause
bsd3: BSD-3-Clause
bsl-1: BSL-1.0
expat: MIT
mpl-2: MPL-2.0
openldap-2.8: OLDAP-2.8
psf-2: PSF-2.0
