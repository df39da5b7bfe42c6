from formrisk.intake.labels.datums import read_datums
from tests.intake.plant_files import write_table_file
from tests.support.messages import expect_error


def test_reads_datums_and_rejects_degenerate_point_sets(tmp_path):
    first_rows = "name,Scan X,Scan Y,Scan Z,cad_x,cad_y,cad_z\na,0,0,0,5,0,0\nb,1,0,0,6,0,0\n"
    datums = read_datums(write_table_file(tmp_path / "d.csv", first_rows + "c,0,1,0,5,1,0"))
    assert (datums.cad - datums.scan).tolist() == [[5, 0, 0]] * 3
    for last_row, code in (("", "labels.too_few_datums"), ("c,2,0,0,7,0,0", "labels.collinear_datums")):
        with expect_error(code):
            read_datums(write_table_file(tmp_path / "d.csv", first_rows + last_row))
