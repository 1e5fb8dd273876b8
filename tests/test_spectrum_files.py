"""Spectra as Boltzmann codes, archives and spreadsheets write them."""

import camb
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cmbhpc
from cmbhpc.errors import InputError
from cmbhpc.experiments.spectrum_files import read_curves
from cmbhpc.spectra import dl_over_cl

ELL = np.arange(2, 700, 7)
COLUMNS = {"l": ELL, "tt": 3000 + 9.0 * ELL, "te": 80 * np.sin(ELL / 50), "ee": ELL / 20}
TABLE = np.column_stack([*COLUMNS.values()])


def assert_reads(path, **options):
    found = cmbhpc.read_spectra(path, **options)
    assert np.array_equal(found.ell, ELL)
    assert found.stacked() == pytest.approx(TABLE.T[1:], rel=1e-9)


@given(
    order=st.permutations(list(COLUMNS)),
    separator=st.sampled_from([" ", "   ", ",", ", ", ";", "\t"]),
    style=st.sampled_from(["{}", "D_ell^{}", '"Dl_{}"', "{} [muK^2]", "{}_uK2"]),
    mark=st.sampled_from(["", "#", "# "]),
    start=st.sampled_from(["", "\ufeff", "My best fit\n\n", "# one\n#\n", "2018 run\n"]),
    case=st.sampled_from([str.lower, str.upper]),
    exponent=st.sampled_from("eEdD"),
    newline=st.sampled_from(["\n", "\r\n", "\n\n"]),
)
def test_any_way_of_saving_reads_the_same(
    tmp_path_factory, order, separator, style, mark, start, case, exponent, newline
):
    header = mark + separator.join(case("ell" if n == "l" else style.format(n)) for n in order)
    rows = [
        separator.join(f"{COLUMNS[n][i]:.12e}" for n in order).replace("e", exponent)
        for i in range(len(ELL))
    ]
    path = tmp_path_factory.getbasetemp() / "saved.txt"
    path.write_bytes((start + newline.join([header, *rows, "# the end"])).encode())
    assert_reads(path)


def test_cambs_own_file(tmp_path):
    results = camb.get_results(camb.set_params(H0=67, lmax=600))
    results.save_cmb_power_spectra(tmp_path / "a.dat", lmax=600)
    found, expected = cmbhpc.read_spectra(tmp_path / "a.dat"), results.get_total_cls(600, "muK")
    assert found.table() == pytest.approx(expected[found.ell][:, [0, 3, 1, 2]].T, rel=1e-6)


@pytest.mark.parametrize(
    ("title", "scale"),
    [
        ("dimensionless total lensed [l(l+1)/2pi] C_l's", 2.7255e6**-2),
        ("total lensed [l(l+1)/2pi] C_l's (units: [microK]^2)", 1),
        ("in K^2", 1e-12),
        ("D_ell / mK²", 1e-6),
    ],
)
def test_the_header_gives_the_unit(tmp_path, title, scale):
    header = f"{title}\nfor l=2 to 695\n\n1:l 2:TT 3:EE 4:TE 5:phiphi"
    np.savetxt(tmp_path / "a.dat", TABLE[:, [0, 1, 3, 2, 3]] * [1, *[scale] * 4], header=header)
    assert_reads(tmp_path / "a.dat")


@pytest.mark.parametrize(
    ("table", "header", "message"),
    [
        (TABLE, "", "needs a header"),
        (TABLE * [1, 1e-12, 1e-12, 1e-12], "L TT TE EE", "--unit"),
        (
            np.column_stack([ELL, TABLE[:, 1:] / dl_over_cl(ELL)[:, None]]),
            "L TT TE EE",
            "not C_ell",
        ),
        (TABLE, "L TT TE TT", "two columns for tt"),
        (TABLE[:, :3], "L TT TE", "no column EE"),
        (TABLE[::-1], "L TT TE EE", "must rise"),
        (TABLE * [1, np.nan, 1, 1], "L TT TE EE", "NaN"),
        (TABLE[:, :2], "l Dl", "which spectrum"),
        (TABLE, "K^2 or muK^2\nL TT TE EE", "names the units"),
    ],
)
def test_nothing_is_guessed(tmp_path, table, header, message):
    np.savetxt(tmp_path / "a.dat", table, header=header)
    with pytest.raises(InputError, match=message):
        cmbhpc.read_spectra(tmp_path / "a.dat")


def test_a_given_unit_and_error_bars(tmp_path):
    table = np.column_stack([TABLE, ELL]) * [1, *[1e-12] * 4]
    np.savetxt(tmp_path / "a.dat", table, header="L TT TE EE sigma_TE")
    assert_reads(tmp_path / "a.dat", unit="K2")
    curves = read_curves(tmp_path / "a.dat", "K2")
    assert curves["tt"].error is None
    assert curves["te"].error == pytest.approx(ELL)
