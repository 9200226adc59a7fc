heddle_test(ReferenceTest BoundsTest.cpp EvaluatorTest.cpp USES HeddleFrontend HeddleReference)
