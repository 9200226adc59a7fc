heddle_test(PlanTest ExprTest.cpp USES HeddlePlan)
