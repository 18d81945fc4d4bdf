from polyhedge.checks import parametrize_checks


@parametrize_checks("polyhedge-example-plugin")
def test_conformance(case):
    case.verify()
