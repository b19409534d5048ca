"""Files as instruments and programs write them. Each holds the same two columns of numbers."""

import io

import numpy as np
import pytest

from catenary.errors import DataError
from catenary.tables import read_table, read_target

T = np.arange(12) * 0.25 + 0.5
Y = np.round(5 * np.exp(-T) - 1, 4)
UNNAMED = "column 1", "column 2"


def rows(pattern, start=0, stop=None):
    numbered = list(enumerate(zip(T, Y, strict=True), 1))[start:stop]
    return "".join(pattern.format(n=n, t=t, y=y) + "\n" for n, (t, y) in numbered)


def savetxt(**options):
    np.savetxt(text := io.StringIO(), np.column_stack([T, Y, 0.1 * abs(Y)]), **options)
    return text.getvalue()


CSV, TSV, SPACED = (rows(f"{{t}}{separator}{{y}}") for separator in ",\t ")
HALVES = rows("{t},{y}", 0, 6), rows("{t},{y}", 6)
DETAILS = "".join(f"Setting {k}: {k}0 ms\n" for k in range(150))
SETTINGS = "Record Length,Analog:12\nVertical Scale,+2.0E+00\nModel,SDS824X\nVersion,3.8.1\n"


def toa5(names, units, processing):
    """A Campbell logger's file. Its last two columns are t and y."""
    header = ["TOA5,site,CR1000,123,Std.32,CPU:a.CR1,1,Table1", names, units, processing]
    quoted = "".join('"' + line.replace(",", '","') + '"\n' for line in header)
    middle = "{n}," * (names.count(",") - 2)
    text = quoted + rows('"2024-01-15 10:{n:02}:00",' + middle + "{t},{y}")
    return text, *names.split(",")[:-2], "*t", "*y"


@pytest.fixture
def read(tmp_path):
    def read(text, name="table.txt", **options):
        (tmp_path / name).write_bytes(text.encode())
        return read_table(tmp_path / name, **options)

    return read


def numbers(table, name):
    return read_target(table.frame[name], "numbers").values.tolist()


# Each has its text, and then the names of its columns. A star marks t and y among others.
FILES = {
    "savetxt": (savetxt(header="t y yerr"), "*t", "*y", "yerr"),
    "savetxt, commas": (savetxt(header="t,y,yerr", delimiter=","), "*t", "*y", "yerr"),
    "savetxt, spaces over commas": (savetxt(header="t y e", delimiter=","), "*t", "*y", "e"),
    "savetxt, commas over spaces": (savetxt(header="t, y, e"), "*t", "*y", "e"),
    "savetxt, tabs": (savetxt(header="t\ty\te", delimiter="\t"), "*t", "*y", "e"),
    "savetxt, spaces over tabs": (savetxt(header="t y e", delimiter="\t"), "*t", "*y", "e"),
    "savetxt, no mark": (savetxt(header="t y e", comments=""), "*t", "*y", "e"),
    "savetxt, footer": (savetxt(header="run 3\nby Ann\nt y e", footer="the end"), "*t", "*y", "e"),
    "savetxt, title": (savetxt(header="y against t"), "*column 1", "*column 2", "column 3"),
    "savetxt, units": (savetxt(header="t (s) y (mV) e"), "*t (s)", "*y (mV)", "e"),
    "rule above": ("# test peak data\n#-------\n#  t      y\n" + rows("  {t:f}  {y:f}"), "t", "y"),
    "rule below": ("# t y\n# --- ---\n" + SPACED, "t", "y"),
    "commented units": ("# time signal\n# s V\n" + SPACED, "time", "signal"),
    "commented details below": ("# t y\n# gain: 10\n# n = 12\n" + SPACED, "t", "y"),
    "mark without a space": ("#t,y\n" + CSV, "t", "y"),
    "comments above names": ('# 5" pipe, "new\n# a,b\n# 1,2\nt,y\n' + CSV, "t", "y"),
    "labelled names": ("# Columns: t y\n" + SPACED, "t", "y"),
    "commented-out rows": (f"t,y\n#0,7\n{HALVES[0]}# 9,9\n#8,8\n{HALVES[1]}#7,7\n", "t", "y"),
    "commented out, spaces": (f"# t y\n# 0 7\n{SPACED}#9 9\n", "t", "y"),
    "comments at line ends": ("t y\n" + SPACED.replace("\n", "  # odd one\n", 3), "t", "y"),
    "matlab": ("% t y\n" + SPACED, "t", "y"),
    "comsol": ("% Model: a.mph\n% Nodes: 12\n% t        y (K)\n" + SPACED, "t", "y (K)"),
    "xmgrace": ('# by gmx\n@ title "RMSD"\n@TYPE xy\n' + SPACED, *UNNAMED),
    "gnuplot": (
        '\n# Curve 0 of 1, 12 points\n# Curve title: "f(x)"\n# x y type\n'
        + rows("{t}  {y}  i")
        + "\n\n",
        *("*x", "*y", "type"),
    ),
    "gnuplot blocks": (f"# t y\n{rows('{t} {y}', 0, 6)}\n\n# t y\n{rows('{t} {y}', 6)}", "t", "y"),
    "R": ('"t" "y"\n' + rows('"{n}" {t} {y}'), "unnamed 1", "*t", "*y"),
    "R, a subset": ('"t" "y"\n' + rows('"{n}7" {t} {y}'), "unnamed 1", "*t", "*y"),
    "R, no quotes": ("t y\n" + rows("{n} {t} {y}"), "unnamed 1", "*t", "*y"),
    "R, tabs": ("t\ty\n" + rows("gene{n}\t{t}\t{y}"), "unnamed 1", "*t", "*y"),
    "R, named rows": ('"t" "y"\n' + rows('"Mazda RX{n}" {t} {y}'), "unnamed 1", "*t", "*y"),
    "R, write.csv2": (
        '"";"t";"y"\n' + rows('"{n}";{t};{y}').replace(".", ","),
        *("unnamed 1", "*t", "*y"),
    ),
    "printed frame": ("      t       y\n" + rows("{n:<3}{t:5} {y:7}"), "unnamed 1", "*t", "*y"),
    "Fortran": ("   T    Y\n" + rows("  {t:.6E}  {y:.6E}").replace("E", "D"), "T", "Y"),
    "Fortran, title": (" RESULTS OF RUN  3\n\n" + rows(" {t:.6e} {y:.6e}"), *UNNAMED),
    "Fortran, sizes": ("  12   2\n" + SPACED, *UNNAMED),
    "Fortran, count": ("  12\n" + SPACED, *UNNAMED),
    "Fortran, touching": (" t y\n" + rows("{t:11.4E}{y:11.4E}"), "t", "y"),
    "Fortran, rules": (
        f" Decay\n =====\n  t   y\n ---- ----\n{SPACED} ----\n CPU time: 2 s\n",
        *"ty",
    ),
    "report": (
        "y = b1*exp(-b2*x)\n  b1 =  1  100  2.1E+02  1.2E+01\n  b2 =  1  0.7  5.4E-01  0.1\n"
        f"Number of Observations:  12\n\nData:   t    y\n{SPACED}",
        *"ty",
    ),
    "doubled tabs": ("t\ty\n" + rows("{t}\t\t{y}"), "t", "y"),
    "doubled tabs in the names": ("t\t\ty\n" + TSV, "t", "y"),
    "some doubled tabs": ("t\t\ty\n" + rows("{t}\t\t{y}", 0, 6) + rows("{t}\t{y}", 6), "t", "y"),
    "doubled tabs, no names": (rows("{t}\t\t{y}"), *UNNAMED),
    "tabs and spaces": ("t y\n" + rows("{t} \t{y}", 0, 6) + rows("{t} {y}", 6), "t", "y"),
    "spaces over tabs": ("t y\n" + TSV, "t", "y"),
    "units between spaces": ("time (s) y\n" + SPACED, "time (s)", "y"),
    "units in square brackets": (
        "Time [s] Signal [a. u.]\n" + SPACED,
        "Time [s]",
        "Signal [a. u.]",
    ),
    "units after strokes": ("t / s U / V\n" + SPACED, "t / s", "U / V"),
    "names with spaces": ("Wave length    Peak height\n" + SPACED, "Wave length", "Peak height"),
    "units under spaces": ("time signal\n(s) (V)\n" + SPACED, "time", "signal"),
    "decimal commas, spaces": (SPACED.replace(".", ","), *UNNAMED),
    "decimal commas, spaces, names": ("t y\n" + SPACED.replace(".", ","), "t", "y"),
    "decimal commas, tabs": (TSV.replace(".", ","), *UNNAMED),
    "Rigol": (
        "CH1,CH2,Start,Increment,\nVolt,Volt,-2e-02,5e-04\n" + rows("{t:.4e},{y:.4e},"),
        *("CH1", "CH2"),
    ),
    "Rigol, one channel": (
        "X,CH1,Start,Increment,\nSequence,Volt,-6e-03,1e-05,\n" + rows("{t},{y},"),
        *("X", "CH1"),
    ),
    "Keysight": ("x-axis,1\nsecond,Volt\n" + rows("{t:+.4E},{y:+.4E}"), "x-axis", "1"),
    "Keysight, two": ("x-axis,1,2\nsecond,Volt,Volt\n" + rows("{t},{y},1"), "*x-axis", "*1", "2"),
    "Tektronix": (
        "Model,MSO54\nChannel,CH1\nSample Interval,1e-09\nRecord Length,12\nVertical Units,V\n"
        "Label,\nTIME,CH1\n" + CSV,
        *("TIME", "CH1"),
    ),
    "Tektronix, details beside": (
        rows("Record Length,12,,{t},{y},", 0, 1)
        + rows("Source,CH1,,{t},{y},", 1, 2)
        + rows(",,,{t},{y},", 2),
        *("column 1", "column 2", "*column 4", "*column 5"),
    ),
    "Siglent": (f"{SETTINGS}Source,CH1\nSecond,Volt\n{CSV}", "Second", "Volt"),
    "Siglent, values": (f"{SETTINGS}Source,CH1\nSecond,Value\n{CSV}", "Second", "Value"),
    "Siglent, no source": (
        f"{SETTINGS}Horizontal Scale, 0.01\nSecond,Volt\n{CSV}",
        "Second",
        "Volt",
    ),
    "Siglent, two": (
        f"{SETTINGS}Source,CH1,CH2\nSecond,Volt,Volt\n" + rows("{t},{y},1"),
        *("*Second", "*CH1", "CH2"),
    ),
    "GW Instek": (f"{SETTINGS}Mode,Detail\nWaveform Data,\n" + rows("{t},{y},"), *UNNAMED),
    "settings above a unit": (f"{SETTINGS}Operator,Ann\nnm,Abs\n{CSV}", "nm", "Abs"),
    "settings above letters": (f"{SETTINGS}Operator,Ann\nt,V\n{CSV}", "t", "V"),
    "settings above units": (f"{SETTINGS}Time,Signal\ns,mV\n{CSV}", "Time", "Signal"),
    "a number above units": (f"Model,X200\nGain,10\ns,mV\n{CSV}", "s", "mV"),
    "TOA5": toa5("TIMESTAMP,RECORD,t,y", "TS,RN,Volts,Deg C", ",,Min,Avg"),
    "TOA5, odd units": toa5("TIMESTAMP,RECORD,t,y", "TS,RN,unitless,NTU", ",,Min,Avg"),
    "TOA5, no units": toa5("TIMESTAMP,RECORD,t,y", "TS,RN,,", ",,Smp,Smp"),
    "TOA5, no records": toa5("TIMESTAMP,t,y", "TS,,mV", ",Tot,Smp"),
    "TOA5, as wide as its first line": toa5(
        "TIMESTAMP,RECORD,a,b,c,d,t,y",
        "TS,RN,,W/m^2,meters/second,Deg,,mm",
        ",,Tot,Smp,Smp,Avg,Max,WVc",
    ),
    "a gap in the units": ("t,pH,y\ns,,mV\n,raw,raw\n" + rows("{t},7,{y}"), "*t", "pH", "*y"),
    "HOBO": (
        '"Plot Title: creek"\n"#","Depth, m","Temp, °F","End Of File"\n' + rows("{n},{t},{y},"),
        *("#", "*Depth, m", "*Temp, °F", "End Of File"),
    ),
    "HOBO, saved again": (
        'Plot Title: creek,,,\n#,"Depth, m","Temp, °F",End Of File\n' + rows("{n},{t},{y},"),
        *("#", "*Depth, m", "*Temp, °F", "End Of File"),
    ),
    "pandas, two levels": (
        "Price,Close,High\nTicker,ABC,ABC\nDate,,\n" + rows("2024-01-{n:02},{t},{y}"),
        *("Date", "*Close", "*High"),
    ),
    "a title under the units": (f"time,y\ns,mV\nRun one,\n{CSV}", "time", "y"),
    "a label in the corner": (f"Channel name,y\nms,mV\n{CSV}", "ms", "y"),
    "LabVIEW, no times": (
        "Channels\t2\t\t\nX_Dimension\tTime\tTime\t\nDelta_X\t1.0\t1.0\t\n***End_of_Header***\t\t\t\n"
        "X_Value\tt\ty\tComment\n" + rows("\t{t}\t{y}"),
        *("X_Value", "*t", "*y"),
    ),
    "LeCroy": (
        "LECROYWR,123,Waveform\nSegments,1,SegmentSize,12\nSegment,TrigTime,TimeSinceSegment1\n"
        "#1,01-Jan-2024 10:00:00,0\nTime,Ampl\n" + CSV,
        *("Time", "Ampl"),
    ),
    "PicoScope": ("Time,Channel A\n(ms),(V)\n\n" + CSV, "Time", "Channel A"),
    "LabVIEW": (
        "LabVIEW Measurement\t\nWriter_Version\t2\nSeparator\tTab\nDate\t2024/01/15\n"
        "***End_of_Header***\t\n\t\nChannels\t1\t\nSamples\t12\t\nY_Unit_Label\tVolts\t\n"
        "X0\t0.0E+0\t\nDelta_X\t0.25\t\n***End_of_Header***\t\t\nX_Value\tVoltage\tComment\n" + TSV,
        *("X_Value", "Voltage"),
    ),
    "Ocean Optics": (
        "Data from a.txt Node\n\nDate: Mon Jan 15 10:00:00 CET 2024\nUser: Ann\nTrigger mode: 0\n"
        f"Number of Pixels in Spectrum: 12\n>>>>>Begin Spectral Data<<<<<\n{TSV}"
        ">>>>>End Spectral Data<<<<<\n",
        *UNNAMED,
    ),
    "JASCO": (
        "TITLE,dye\nDATA TYPE,ULTRAVIOLET SPECTRUM\nXUNITS,NANOMETERS\nYUNITS,ABSORBANCE\n"
        f"FIRSTX,0.5\nNPOINTS,12\nXYDATA\n{CSV}\n##### Extended Information\n[Comments]\n"
        "Sample name,dye\nBand width,2.0 nm\nAccumulations,3\nLight source,D2/WI\n",
        *UNNAMED,
    ),
    "Cary": (
        "dye,,\nWavelength (nm),Abs,\n"
        + rows("{t},{y},")
        + "\ndye\nCollection Time: 1/15/2024 10:00:00 AM\nModel  Cary 60\nAve Time (sec)  0.1\n",
        *("Wavelength (nm)", "Abs"),
    ),
    "Shimadzu": ('"dye - RawData"\n"Wavelength nm.","Abs."\n' + CSV, "Wavelength nm.", "Abs."),
    "PerkinElmer": ("Created as New Dataset,Sample 1 By Ann\ncm-1,%T\n" + CSV, "cm-1", "%T"),
    "Avantes": (
        "\nIntegration time [ms]: 2,0\nWave   ;Sample\n[nm]   ;[counts]\n\n"
        + rows("{t:7};{y:9}").replace(".", ","),
        *("Wave", "Sample"),
    ),
    "Thorlabs": (
        "#Thorlabs FTS\n[SpectrumHeader]\n#Date;20240115\n#Length;12\n[Data]\n"
        + rows("{t};{y}")
        + "[EndOfFile]\n",
        *UNNAMED,
    ),
    "diffractometer": ("[Data]\n2theta,counts\n" + CSV, "2theta", "counts"),
    "long details": (DETAILS + "time/s\tEwe/V\n" + TSV, "time/s", "Ewe/V"),
    "potentiostat": (
        "Cyclic Voltammetry\nInit E (V) = 0\nSegment = 2\n\nPotential/V, Current/A\n\n"
        + rows("{t}, {y}"),
        *("Potential/V", "Current/A"),
    ),
    "logger": (
        '"TOA5","site","CR1000","123","Std.32","CPU:a.CR1","1","Table1"\n"RECORD","t","y"\n'
        '"RN","Volts","Deg C"\n"","Avg","Smp"\n' + rows("{n},{t},{y}"),
        *("RECORD", "*t", "*y"),
    ),
    "Origin": ("Time\tSignal\ns\tmV\n\tfirst run\n" + TSV, "Time", "Signal"),
    "letters for names": ("Sample,dye\nt,V\n" + CSV, "t", "V"),
    "letters for units": ("Voltage,Current\nV,A\n" + CSV, "Voltage", "Current"),
    "a comma in the title": ("Decay, second try\n\ntime,y\n" + CSV, "time", "y"),
    "counting names": ("# of days,%T\n" + CSV, "# of days", "%T"),
    "a column named #": ("#,t,y\n" + rows("{n},{t},{y}"), "#", "*t", "*y"),
    "labels with #": ("well,t,y\n" + rows("#{n},{t},{y}"), "well", "*t", "*y"),
    "a commented-out label": ("id,t,y\n" + rows("s{n},{t},{y}") + "#s13,9,9\n", "id", "*t", "*y"),
    "Markdown": ("| t | y |\n|---|---|\n" + rows("| {t} | {y} |"), "t", "y"),
    "details above labels": (
        "Instrument,X200\nGain,100\nDate,2024-01-15\n\nwell,t,y\n" + rows("A{n},{t},{y}"),
        *("well", "*t", "*y"),
    ),
    "details below labels": (
        "well,t,y\n" + rows("A{n},{t},{y}") + ",,\nEnd Time:,2024-01-15 10:00,\nOperator,Ann,\n",
        *("well", "*t", "*y"),
    ),
    "results below": (f"t,y\n{CSV},\nSlope,-1.5\nIntercept,2\n", "t", "y"),
    "mostly commented out": (f"t,y\n{rows('#{t},{y}') * 2}{CSV}", "t", "y"),
    "many commented settings": ("#gain,5\n" * 30 + "t,y\n" + CSV, "t", "y"),
    "a tab after the mark": ("#\tt\ty\n" + TSV, "t", "y"),
    "a tab after the mark and each row": ("#\tt\ty\n" + rows("{t}\t{y}\t"), "t", "y"),
    "small words for names": ("from C:N at\n" + rows("{t} {y} 1"), "*from", "*C:N", "at"),
    "colons in the names": ("Time:,Value:\n" + CSV, "Time:", "Value:"),
    "Yokogawa": (
        "Model,DL850\nTraceName,CH1,CH2\nBlockSize,12,12\nVUnit,V,V\nHResolution,1e-6,1e-6\n"
        + rows(",{t},{y}"),
        *("column 2", "column 3"),
    ),
    "Gamry": (
        "TAG\tCV\nCURVE\tTABLE\t12\n\tPt\tT\tVf\n\t#\ts\tV vs. Ref.\n" + rows("\t{n}\t{t}\t{y}"),
        *("Pt", "*T", "*Vf"),
    ),
    "repeated units": (f"t,y\ns,V\n{HALVES[0]}\nt,y\ns,V\n{HALVES[1]}", "t", "y"),
}


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_an_ordinary_file_gives_its_names_and_numbers(read, kind, line_end):
    text, *names = FILES[kind]
    table = read(text.replace("\n", line_end))
    assert list(table.frame.columns) == [name.lstrip("*") for name in names]
    t, y = [name[1:] for name in names if name[0] == "*"] or names
    assert len(table.frame) == len(T)
    assert numbers(table, t) == T.tolist()
    assert numbers(table, y) == Y.tolist()


def test_text_under_a_workbooks_name_is_read(read):
    assert numbers(read("t\ty\n" + TSV, "plate.xls"), "y") == Y.tolist()


def test_fortran_exponents(read):
    table = read("x code\n1.2D+03 1D2\n-.5d-1 3D5\n0.25-100 12D\n2D+1 1D2\n")
    assert numbers(table, "x") == [1200, -0.05, 0.25e-100, 20]
    assert read_target(table.frame["code"]).kind == "labels"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("t\ty\te\n1\t\t3\n2\t5\t\n", [["1", None, "3"], ["2", "5", None]]),
        ("t\ty\te\n1\t\t3\n2\t5\n4\t6\n", [["1", None, "3"], ["2", "5", None], ["4", "6", None]]),
        ("1\t\t3\n2\t5\t\n", [["1", None, "3"], ["2", "5", None]]),
        ("t,y\n#N/A,1\n2,5\n3,4\n", [["#N/A", "1"], ["2", "5"], ["3", "4"]]),
        ("t,y\n0,<0.1\n1,ND\n2,5\n3,6\n4,7\n", [["0", "<0.1"], ["1", "ND"], ["2", "5"]]),
        ("dose,y\nblank,0.1\n1,5\n2,6\n", [["blank", "0.1"], ["1", "5"], ["2", "6"]]),
        ("id,y\np1,ND\np2,5\np3,6\n", [["p1", "ND"], ["p2", "5"], ["p3", "6"]]),
        ("id,b,c\np1,ND,<1\np2,ND,ND\np3,2,3\np4,5,6\np5,1,2\np6,1,3\n", [["p1", "ND", "<1"]]),
        ("id,b,c\np1,,\np2,,\np3,,\np4,5,6\np5,1,2\n", [["p1", None, None]]),
        ("id,b,c\np1,1,2\np2,ND,<1\np3,2,3\np4,5,6\n", [["p1", "1", "2"], ["p2", "ND", "<1"]]),
        ('id,y\n"a\n#b",1\nc,2\n', [["a\n#b", "1"], ["c", "2"]]),
    ],
)
def test_blanks_and_slips_stay_in_their_rows(read, text, expected):
    assert read(text).frame.to_numpy().tolist()[: len(expected)] == expected


PLATE = np.random.default_rng(0).uniform(0.1, 2, (8, 12)).round(3)
WELLS = "".join(
    f"{x},{','.join(map(str, row))}\n" for x, row in zip("ABCDEFGH", PLATE, strict=True)
)


@pytest.mark.parametrize("above", ["", "Application: reader\nWavelength,,,,600,nm\nGain,80\n\n"])
@pytest.mark.parametrize("corner", ["<>", "", "Row"])
@pytest.mark.parametrize("names", [range(1, 13), range(400, 520, 10), [2**k for k in range(12)]])
def test_numbers_name_the_columns_of_a_plate(read, above, corner, names):
    header = ",".join(map(str, [corner, *names]))
    table = read(f"{above}{header}\n{WELLS}\nEnd Time:,15.01.2024 10:00:00\n")
    assert list(table.frame.columns[1:]) == list(map(str, names))
    np.testing.assert_array_equal(table.frame.iloc[:, 1:].astype(float), PLATE)


def test_a_plates_rows_may_end_with_an_unnamed_tag(read):
    header = "," + ",".join(map(str, range(1, 13))) + "\n"
    table = read(header + WELLS.replace("\n", ",450\n"))
    np.testing.assert_array_equal(table.frame[[str(k + 1) for k in range(12)]].astype(float), PLATE)
    with pytest.raises(DataError, match="13 names on line 1"):
        read(header + WELLS.replace("\n", ",{}\n").format(*range(8)))


def test_decimal_commas_between_commas_are_refused(read):
    with pytest.raises(DataError, match=r"2 names on line 1.*4 fields on line 2"):
        read("t,y\n0,5,2,25\n1,5,1,75\n2,5,0,5\n")


SUMMARIES = {"Min": np.min, "Max": np.max, "Median": np.median, "Std. Dev.": np.std}
SUMMARIES |= dict.fromkeys(["Mean", "Average", "Gemiddelde"], np.mean)
SUMMARIES |= dict.fromkeys(["Subtotal", "Total (12)", "TOTAL:", "合计"], np.sum)


@pytest.mark.parametrize("name", SUMMARIES)
@pytest.mark.parametrize("first", ["{n}", "s{n}", "2024-01-{n:02}"])
def test_a_summary_is_left_out_with_its_line(read, name, first):
    f = SUMMARIES[name]
    table = read("id,t,y\n" + rows(first + ",{t},{y}") + f"{name},{f(T):.3f},{f(Y):.3f}\n")
    assert numbers(table, "y") == Y.tolist()
    assert "summary" in table.notes[0] and "line 14" in table.notes[0]


def test_summaries_of_each_section_and_of_all(read):
    text = "site,t,y\n"
    for site, part in ("North", slice(0, 6)), ("South", slice(6, 12)):
        text += rows(site + ",{t},{y}", part.start, part.stop)
        text += f"{site} total,{T[part].sum()},{Y[part].sum():.2f}\n"
        text += f"Mean,{T[part].mean()},{Y[part].mean():.2f}\n"
    table = read(text + f"Max,{T.max()},{Y.max()}\nCV%,49,120\n")
    assert numbers(table, "y") == Y.tolist()


@pytest.mark.parametrize(
    "text",
    [
        "name,age\nAnn,31\nBob,45\nMin,38\nCy,22\nMax,27\n",
        "id,x,y\np1,1,5\np2,out of range,6\np3,2,7\np4,3,1\np5,below min,2\n",
        "state,n\nND,4\nNE,9\nMN,7\nSD,30\n",
        "grade,n\nGood,4\nPoor,2\nAverage,3\nGood,9\nAverage,1\n",
        "id,brand,x\np1,Shell,7\np2,Total,2\np3,Esso,3\np4,Total,4\n",
        "id,brand,x\np1,Shell,7\np2,BP,2\np3,Esso,3\np4,Total,4\n",
        "test,x\nTotal protein,7\nAlbumin,2\nUrea,3\nTotal cholesterol,4\n",
    ],
)
def test_such_labels_may_be_data(read, text):
    assert len(read(text).frame) == text.count("\n") - 1


def test_a_summary_that_does_not_add_up_needs_the_last_line(read):
    text = "site,y\nA,1\nB,2\nC,4\nTotal,9\n"
    with pytest.raises(DataError, match=r"line 5 \('Total \| 9'\).*--last-line 4.*--last-line 5"):
        read(text)
    assert [numbers(read(text, last_line=k), "y") for k in (4, 5)] == [[1, 2, 4], [1, 2, 4, 9]]


@pytest.mark.parametrize("between", ["", "\n", ",,\nPlate 2,,\n"])
@pytest.mark.parametrize(
    ("first", "second", "pattern"),
    [
        ("Time,A1,A2", "Time,E1,E2", "{t},{y},1"),
        ("Time,A1,A2", "Zeit,E1,E2", "{t},{y},1"),
        ("Time,A1,A2", "Time,A2,A1", "{t},{y},1"),
        ("Time,A1,A2", "Time,E1,", "{t},{y},"),
        ("# Time,A1,A2", "# Time,E1,E2", "{t},{y},1"),
        ("Time,1,2", "Time,3,4", "{t},{y},1"),
        ("well,t,A1", "well,t,E1", "w{n},{t},{y}"),
        ("well,t,A1", "sample,dose,RFU", "w{n},{t},{y}"),
    ],
)
def test_two_blocks_are_not_merged(read, between, first, second, pattern):
    upper = f"{first}\n{rows(pattern.removesuffix(',') + ',1' * pattern.endswith(','), 0, 6)}"
    text, line = f"{upper}{between}{second}\n{rows(pattern, 6)}", 8 + between.count("\n")
    with pytest.raises(DataError, match=rf"line 1 .* line {line} .*--last-line 7.*--header {line}"):
        read(text)
    assert read(text, last_line=7).frame.index.tolist() == list(range(2, 8))
    assert read(text, header=line).frame.index.tolist() == list(range(line + 1, line + 7))


@pytest.mark.parametrize(
    "text",
    [
        "t,y\n" + rows("{t},{y},0.1"),
        "t,y,e\n" + CSV,
        "t y\n" + rows("{t} {y} 0.1"),
        "Wave length Abs\n" + SPACED,
        "t\ty\te\n" + TSV,
    ],
)
def test_names_that_do_not_match_the_fields_are_refused(read, text):
    with pytest.raises(DataError, match=r"names on line 1 .* fields on line 2 .*--header 0"):
        read(text)
    assert numbers(read(text, header=0), "column 2") == Y.tolist()


def test_a_stated_header_may_name_fields_that_are_absent(read):
    assert read("t,y,e\n" + CSV, header=1).frame["e"].isna().all()


def test_a_comment_with_too_few_names_gives_none_and_is_cited(read):
    with pytest.raises(DataError, match=r"no column 'y'.*line 1 \('# \| t \| y'\).*--header"):
        read("# t y\n" + rows("{t} {y} 0.1")).name("y")


def test_blanks_between_spaces_cannot_be_placed(read):
    with pytest.raises(DataError, match=r"fewer on lines 8, 9.*--separator"):
        read("t y e\n" + rows("{t} {y} 0.1", 0, 6) + rows("{t}     0.1", 6, 9))
