<?xml version="1.0" encoding="utf-8"?><testsuites><testsuite name="pytest" failures="1">
<testcase classname="t" name="test_a[1]" time="1,5"/>
<testcase classname="t" name="test_b"><failure message="assert 1 &lt; 0">E  x&#10;t.py:3: Error</failure><system-out><![CDATA[out]]></system-out></testcase>
<testcase classname="t" name="test_b"/>
<testcase classname="t" name="test_c"><skipped type="pytest.skip" message="why">t.py:9: why</skipped></testcase>
<testcase classname="t" name="test_d"><skipped type="pytest.xfail" message="bug"/></testcase>
<testcase name="u"><error message="collection failure">E   ImportError: no</error></testcase>
<testcase classname="G" name="E" status="notrun" result="skipped"><flakyFailure type="test abort"/></testcase>
</testsuite></testsuites>
