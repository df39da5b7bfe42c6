"""Names that execute a script or break the page if they are not escaped."""

TITLE = "도어 트림 </script><script>window.ran = 1</script>"
CASE = "</script><img src=x onerror='window.ran = 1'>"
DESIGN = "<a href='x'>트레이</a><!--<script>"
CONDITION = "__proto__"
