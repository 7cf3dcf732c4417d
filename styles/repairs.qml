<!DOCTYPE qgis>
<!-- The rectangles for a crew to cut out and fill. -->
<qgis version="3.22.0" styleCategories="LayerConfiguration|Symbology|Labeling|Fields|Forms" readOnly="1" labelsEnabled="1">
  <renderer-v2 type="RuleRenderer">
    <rules key="root">
      <rule key="r0" symbol="0" label="Pothole patching" filter="repair = 'pothole'"/>
      <rule key="r1" symbol="1" label="Deep patching" filter="repair = 'deep'"/>
    </rules>
    <symbols>
      <symbol name="0" type="fill">
        <layer class="SimpleFill"><Option type="Map">
          <Option name="color" type="QString" value="255,255,255,50"/>
          <Option name="style" type="QString" value="solid"/>
          <Option name="outline_color" type="QString" value="255,255,255,255"/>
          <Option name="outline_width" type="QString" value="0.5"/>
        </Option></layer>
      </symbol>
      <symbol name="1" type="fill">
        <layer class="SimpleFill"><Option type="Map">
          <Option name="color" type="QString" value="86,180,233,200"/>
          <Option name="style" type="QString" value="f_diagonal"/>
          <Option name="outline_color" type="QString" value="86,180,233,255"/>
          <Option name="outline_width" type="QString" value="0.5"/>
        </Option></layer>
      </symbol>
    </symbols>
  </renderer-v2>
  <labeling type="simple">
    <settings>
      <text-style isExpression="1" fontSize="9" fontWeight="63" textColor="27,36,48,255"
                  fieldName="format_number(length_m, 1) || ' × ' || format_number(width_m, 1) || ' m'">
        <text-buffer bufferDraw="1" bufferSize="0.9" bufferColor="255,255,255,255"/>
      </text-style>
      <placement placement="1" placementFlags="2" dist="0" distUnits="MM"/>
      <rendering scaleVisibility="1" scaleMin="0" scaleMax="200"/>
    </settings>
  </labeling>
  <previewExpression>repair_id</previewExpression>
</qgis>
